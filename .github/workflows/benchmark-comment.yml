name: Benchmark comment

on: # zizmor: ignore[dangerous-triggers] a fork's own run has no token that could comment
  workflow_run:
    workflows: [Benchmark pull request]
    types: [completed]

permissions: {}

jobs:
  comment:
    uses: ./.github/workflows/comment.yml
    permissions:
      actions: read
      contents: read
      pull-requests: write
