# Called by the workflows that measure. It runs none of the code under test.
name: Benchmark publish

on: workflow_call

permissions: {}

jobs:
  # In no concurrency group, where a waiting job can be dropped: a push that loses a race merges.
  store:
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: true
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          path: shards
      - name: Join the shards
        run: |
          torchpace ci pull
          torchpace merge shards
      - name: Push, even if a shard is missing
        if: ${{ !cancelled() }}
        run: torchpace ci push
      - if: ${{ !cancelled() }}
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ignite
          merge-multiple: true
          path: .asv/ignite/results
      - if: ${{ !cancelled() }}
        run: torchpace ci push --subject ignite --branch results-ignite

  site:
    needs: store
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    concurrency: benchmark-pages
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          ref: main
          fetch-depth: 0
          persist-credentials: true
      - uses: ./.github/actions/setup
      - name: Build the site
        run: |
          torchpace ci pull
          torchpace publish
          torchpace ci pull --subject ignite --branch results-ignite
          if [ -f .asv/ignite/results/benchmarks.json ]; then
            torchpace publish --subject ignite --html-dir .asv/html/ignite
          fi
      - uses: actions/upload-pages-artifact@7b1f4a764d45c48632c6b24a0339c27f5614fb0b # v4.0.0
        with:
          path: .asv/html
      - id: deploy
        uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
