# Each job stores and publishes for itself, so a runner that is offline holds back no other.
name: Benchmark weekly

on:
  schedule:
    - cron: "23 3 * * 0"
  workflow_dispatch:

permissions: {}

jobs:
  full:
    uses: ./.github/workflows/history.yml
    permissions:
      contents: write
      id-token: write
      issues: write
      pages: write
    with:
      name: full
      args: --size full --last 1
      shards: 4
      rank: true
      issues: ${{ vars.TORCHPACE_ISSUES == 'true' }}

  ignite:
    uses: ./.github/workflows/history.yml
    permissions:
      contents: write
      id-token: write
      pages: write
    with:
      name: ignite
      args: --subject ignite

  # Off until the variable TORCHPACE_CUDA_RUNNER holds a self-hosted runner's label.
  cuda:
    if: vars.TORCHPACE_CUDA_RUNNER != ''
    uses: ./.github/workflows/history.yml
    permissions:
      contents: write
      id-token: write
      pages: write
    with:
      name: cuda
      args: --size full --last 1 -b cuda
      runs-on: ${{ vars.TORCHPACE_CUDA_RUNNER }}
      cpu-torch: false
