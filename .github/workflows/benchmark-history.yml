name: Benchmark history

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

jobs:
  history:
    uses: ./.github/workflows/history.yml
    permissions:
      contents: write
      id-token: write
      issues: write
      pages: write
    with:
      args: --anchor ${{ vars.TORCHPACE_ANCHOR || 'auto' }}
      shards: 2
      rank: true
      issues: ${{ vars.TORCHPACE_ISSUES == 'true' }}
