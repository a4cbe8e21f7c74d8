name: Benchmark weekly

on:
  schedule:
    - cron: "23 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

concurrency: benchmark-weekly

jobs:
  full:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1/4, 2/4, 3/4, 4/4]
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      TORCHPACE_MACHINE: github-ubuntu
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache: full
      - env:
          SHARD: ${{ matrix.shard }}
        run: torchpace run --size full --shard "$SHARD"
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: results-full-${{ strategy.job-index }}
          path: .asv/results
          include-hidden-files: true
          overwrite: true

  ignite:
    runs-on: ubuntu-latest
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      TORCHPACE_MACHINE: github-ubuntu
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: true
      - uses: ./.github/actions/setup
        with:
          cache: ignite
      - run: |
          torchpace ci pull --subject ignite --branch results-ignite
          torchpace run NEW --last 30 --anchor auto --subject ignite
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ignite
          path: .asv/ignite/results
          include-hidden-files: true
          overwrite: true

  # Off until the variable TORCHPACE_CUDA_RUNNER holds a self-hosted runner's label.
  cuda:
    if: vars.TORCHPACE_CUDA_RUNNER != ''
    runs-on: ${{ vars.TORCHPACE_CUDA_RUNNER }}
    env:
      TORCHPACE_MACHINE: ${{ vars.TORCHPACE_CUDA_RUNNER }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          clean: false
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: torchpace run --size full -b cuda
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: results-cuda
          path: .asv/results
          include-hidden-files: true
          overwrite: true

  publish:
    needs: [full, ignite, cuda]
    if: ${{ !cancelled() }}
    uses: ./.github/workflows/benchmark-publish.yml
    permissions:
      contents: write
      pages: write
      id-token: write
