rules:
  # To call a workflow, "./" means the same as "$/", and lets actionlint check the call's inputs.
  self-repository:
    disable: true
