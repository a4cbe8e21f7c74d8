rules:
  # "./" runs the setup action of whatever is checked out, which for a pull request is its base on
  # purpose. actionlint does not accept the "$/" form either.
  self-repository:
    disable: true
