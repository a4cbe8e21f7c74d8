# Reusable: the comment that a pull request's own run could not make, as a fork's cannot. Call it on
# `workflow_run`.
# It may write, so it checks out nothing of the project, and reads the artifact only as data.
name: torchpace comment

on: workflow_call

permissions: {}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    concurrency: torchpace-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - uses: $/.
        with:
          command: install
      - continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: comparison
          path: ${{ runner.temp }}/report
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: torchpace ci comment "$RUNNER_TEMP/report/comparison.json"
