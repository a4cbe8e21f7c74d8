# Reusable: the verdict on a pull request, or on a merge queue's group.
# "$/." is the action at the root of this file's own repository, at this file's commit.
name: torchpace compare

on:
  workflow_call:
    inputs:
      args:
        description: Further options for `torchpace compare`, quoted as in a shell.
        type: string
        default: ""
      tests:
        description: Also judge by the work of the ordinary pytest tests in this file or folder.
        type: string
        default: ""
      quiet:
        description: Comment only when there is something to act on. An earlier comment is still updated.
        type: boolean
        default: false
      shards:
        description: How many runners share the cases.
        type: number
        default: 1
      python-version:
        description: The Python for torchpace, and for the project unless its config names another.
        type: string
        default: "3.11"
      cpu-torch:
        description: Install torch's CPU build, which is gigabytes smaller.
        type: boolean
        default: true
      runs-on:
        description: The label of the runners that measure.
        type: string
        default: ubuntu-latest
      timeout-minutes:
        description: How long each shard may take.
        type: number
        default: 60

permissions: {}

concurrency:
  group: torchpace-compare-${{ github.workflow }}-${{ github.event.pull_request.number || github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      shards: ${{ steps.list.outputs.shards }}
    steps:
      - id: list
        env:
          SHARDS: ${{ inputs.shards }}
        run: echo "shards=[$(seq -s, "$SHARDS")]" >> "$GITHUB_OUTPUT"

  # Runs the pull request's code, so it has a read-only token and no secrets.
  # A shard that finds a regression fails, so that "Re-run failed jobs" measures it again.
  compare:
    needs: plan
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          fetch-depth: 0
          persist-credentials: false
          clean: ${{ runner.environment == 'github-hosted' }}
      - uses: $/.
        with:
          args: ${{ inputs.args }}
          tests: ${{ inputs.tests }}
          python-version: ${{ inputs.python-version }}
          cpu-torch: ${{ inputs.cpu-torch }}
          timeout-minutes: ${{ inputs.timeout-minutes }}
          shard: ${{ matrix.shard }}/${{ inputs.shards }}
          artifact: torchpace-shard-${{ matrix.shard }}

  # The check to require. It always runs, since GitHub counts a skipped check as passed.
  verdict:
    needs: compare
    if: always()
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: $/.
        with:
          command: install
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: torchpace-shard-*
          path: shards
      # The setting travels with the report, so that it holds for comment.yml too.
      - if: inputs.quiet
        run: mkdir -p report && touch report/quiet
      - name: Fail on a confirmed regression or a broken case
        env:
          SHARDS: ${{ needs.compare.result }}
        run: |
          torchpace merge shards --json report/comparison.json --html report/comparison.html --markdown "$GITHUB_STEP_SUMMARY"
          if [ "$SHARDS" != success ]; then
            echo "error: a shard's job ended with: $SHARDS. See its log, or run it again"
            exit 3
          fi
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: comparison
          path: report
          overwrite: true
      # A fork's run has no token that could comment: comment.yml does it afterwards.
      - name: Comment
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        continue-on-error: true
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: torchpace ci comment report/comparison.json
