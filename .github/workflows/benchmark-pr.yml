name: Benchmark pull request

on:
  pull_request:
    # A change of base is an `edited` event. Skipping the other edits would pass the check.
    types: [opened, reopened, synchronize, edited]
  merge_group:

permissions: {}

jobs:
  benchmark:
    uses: ./.github/workflows/compare.yml
    permissions:
      contents: read
      pull-requests: write
    with:
      shards: 2
