- id: torchpace
  name: torchpace
  description: Fails a commit that makes its tests' calls do clearly more work, by exact counts.
  entry: torchpace compare HEAD --no-timing
  args: [--tests=tests]
  language: python
  types: [python]
  pass_filenames: false
