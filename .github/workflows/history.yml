# Reusable: measures new commits, confirms their regressions, stores both and publishes the site.
# The jobs that build and measure can write nothing, and those that write build nothing.
name: torchpace history

on:
  workflow_call:
    inputs:
      args:
        description: Further options for `torchpace run`, quoted as in a shell.
        type: string
        default: ""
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
      pages:
        description: Deploy the site. This replaces whatever the repository has on GitHub Pages.
        type: boolean
        default: true
      asv-pages:
        description: How old asv's own pages may grow, or `always` or `never` to build them.
        type: string
        default: 1d
      issues:
        description: "Keep an issue for each confirmed regression. Needs `issues: write`."
        type: boolean
        default: false
      rank:
        description: Also store a ranking of the variants at the newest commit.
        type: boolean
        default: false
      results-branch:
        description: The branch that holds the results.
        type: string
        default: results
      name:
        description: Tells this call from the repository's other calls of this workflow.
        type: string
        default: history

# GitHub drops all but the newest waiting run. That one catches up on the commits of the others.
concurrency: torchpace-history-${{ inputs.name }}

env:
  ARGS: ${{ inputs.args }}
  TORCHPACE_MACHINE: ${{ inputs.runs-on == 'ubuntu-latest' && 'github-ubuntu' || inputs.runs-on }}
  TORCHPACE_RESULTS_BRANCH: ${{ inputs.results-branch }}

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions: {}
    outputs:
      shards: ${{ steps.list.outputs.shards }}
    steps:
      - id: list
        env:
          SHARDS: ${{ inputs.shards }}
        run: echo "shards=[$(seq -s, "$SHARDS")]" >> "$GITHUB_OUTPUT"

  measure:
    needs: plan
    runs-on: ${{ inputs.runs-on }}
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
          persist-credentials: true
          clean: ${{ runner.environment == 'github-hosted' }}
      - uses: $/.
        env:
          TORCHPACE_RANK: ${{ inputs.rank && matrix.shard == 1 }}
        with:
          command: measure
          args: ${{ inputs.args }}
          python-version: ${{ inputs.python-version }}
          cpu-torch: ${{ inputs.cpu-torch }}
          shard: ${{ matrix.shard }}/${{ inputs.shards }}
          artifact: results.${{ inputs.name }}.${{ matrix.shard }}

  confirm:
    needs: measure
    if: ${{ !cancelled() && needs.measure.result != 'cancelled' }}
    runs-on: ${{ inputs.runs-on }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          fetch-depth: 0
          persist-credentials: true
          clean: ${{ runner.environment == 'github-hosted' }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results.${{ inputs.name }}.*
          path: ${{ runner.temp }}/torchpace-shards
      - uses: $/.
        with:
          command: confirm
          args: ${{ inputs.args }}
          python-version: ${{ inputs.python-version }}
          cpu-torch: ${{ inputs.cpu-torch }}
          artifact: results.${{ inputs.name }}.confirmed

  # In no concurrency group that other calls share, where a waiting job could be dropped.
  store:
    needs: [measure, confirm]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: true
      - uses: $/.
        with:
          command: install
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results.${{ inputs.name }}.*
          path: ${{ runner.temp }}/torchpace-shards
      - run: torchpace ci store --args="$ARGS"

  # It takes the caller's permissions. If it named `issues` and `pages`, GitHub would demand them
  # even of a caller that has turned them off.
  publish: # zizmor: ignore[excessive-permissions]
    needs: store
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    concurrency: torchpace-publish
    environment:
      name: ${{ inputs.pages && 'github-pages' || '' }}
      url: ${{ steps.deploy.outputs.url }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          # The branch's tip, since a later run may have stored results for newer commits.
          ref: ${{ github.ref }}
          fetch-depth: 0
          persist-credentials: true
      - uses: $/.
        with:
          command: install
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/torchpace/publish
          key: torchpace-publish-${{ github.run_id }}-${{ github.run_attempt }}-${{ inputs.name }}
          restore-keys: torchpace-publish-
      - name: Build the site
        env:
          ASV_PAGES: ${{ inputs.asv-pages }}
        run: torchpace ci site "$RUNNER_TEMP/site" --args="$ARGS" --asv-pages="$ASV_PAGES"
      # A run cannot have two artifacts of one name, and a second attempt keeps the first's.
      - id: site
        uses: actions/upload-pages-artifact@7b1f4a764d45c48632c6b24a0339c27f5614fb0b # v4.0.0
        with:
          name: site-${{ inputs.name }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
          retention-days: ${{ inputs.pages && 1 || 14 }}
      - id: deploy
        if: inputs.pages
        env:
          ARTIFACT: ${{ steps.site.outputs.artifact_id }}
          GITHUB_TOKEN: ${{ github.token }}
        run: torchpace ci deploy "$ARTIFACT" --args="$ARGS"
      - if: ${{ !cancelled() && inputs.issues }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SITE: ${{ steps.deploy.outputs.url }}
        run: torchpace ci track --args="$ARGS" --site="$SITE"
