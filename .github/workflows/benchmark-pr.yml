# Runs the pull request's code, so it has a read-only token and no secrets.
name: Benchmark pull request

on: pull_request

permissions:
  contents: read

concurrency:
  group: benchmark-${{ github.ref }}
  cancel-in-progress: true

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
  BASE: ${{ github.event.pull_request.base.sha }}
  HEAD: ${{ github.event.pull_request.head.sha }}

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1/2, 2/2]
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Let the base's torchpace and config do the judging
        run: git checkout --detach "$BASE"
      - uses: ./.github/actions/setup
        with:
          cache: paired
      - name: Compare, leaving the verdict to the next job
        env:
          SHARD: ${{ matrix.shard }}
        run: torchpace compare "$BASE...$HEAD" --base-suite --shard "$SHARD" --json shard.json || test -s shard.json
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: shard-${{ strategy.job-index }}
          path: shard.json
          overwrite: true

  verdict:
    needs: compare
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard-*
          path: shards
      - name: Fail on a confirmed regression or a broken case
        run: torchpace merge shards --json report/comparison.json --html report/comparison.html --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: comparison
          path: report
          overwrite: true
