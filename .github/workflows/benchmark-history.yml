name: Benchmark history

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

# GitHub drops all but the newest waiting run. That one catches up on the commits of the others.
concurrency: benchmark-history

jobs:
  measure:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1/2, 2/2]
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      TORCHPACE_MACHINE: github-ubuntu
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          fetch-depth: 0
          persist-credentials: true
      - uses: ./.github/actions/setup
        with:
          cache: paired
      - name: Measure
        env:
          SHARD: ${{ matrix.shard }}
          ANCHOR: ${{ vars.TORCHPACE_ANCHOR || 'auto' }}
        run: |
          torchpace ci pull
          torchpace run NEW --last 30 --anchor "$ANCHOR" --shard "$SHARD"
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: results-${{ strategy.job-index }}
          path: .asv/results
          include-hidden-files: true
          overwrite: true

  publish:
    needs: measure
    if: ${{ !cancelled() }}
    uses: ./.github/workflows/benchmark-publish.yml
    permissions:
      contents: write
      pages: write
      id-token: write
