name: torchpace
description: Says whether a pull request made the project's benchmarks slower, and why.

branding:
  icon: activity
  color: orange

inputs:
  command:
    description: >-
      `check` judges the pull request, in a checkout with `fetch-depth: 0`. `install` only installs
      torchpace. `measure` and `confirm` are steps of the history workflow.
    default: check
  args:
    description: Further options for `torchpace compare`, quoted as in a shell.
    default: ""
  tests:
    description: Also judge by the work of the ordinary pytest tests in this file or folder.
    default: ""
  python-version:
    description: The Python for torchpace, and for the project unless its config names another.
    default: "3.11"
  cpu-torch:
    description: Install torch's CPU build, which is gigabytes smaller.
    default: "true"
  comment:
    description: "Comment on a pull request that is not from a fork. Needs `pull-requests: write`."
    default: "true"
  quiet:
    description: Comment only when there is something to act on. An earlier comment is still updated.
    default: "false"
  shard:
    description: Only shard I/N of the cases. Join the shards' artifacts with `torchpace merge`.
    default: ""
  timeout-minutes:
    description: The job's own time limit. The verdict is given within four fifths of it.
    default: "360"
  artifact:
    description: The name of the artifact that takes the report or the results.
    default: comparison

runs:
  using: composite
  steps:
    # It has no Python for Debian or RHEL, which many self-hosted runners have.
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      continue-on-error: true
      with:
        python-version: ${{ inputs.python-version }}
    - name: Use the runner's own Python
      if: steps.python.outcome == 'failure'
      shell: bash
      env:
        PYTHON: python${{ inputs.python-version }}
      run: | # zizmor: ignore[github-env] the folder is the job's own
        if ! "$PYTHON" -m venv "$RUNNER_TEMP/torchpace-python"; then
          echo "error: setup-python failed, and this runner has no $PYTHON with venv. Install it, or set python-version"
          exit 2
        fi
        echo "$RUNNER_TEMP/torchpace-python/bin" >> "$GITHUB_PATH"
    # A repository that `torchpace init DIR` made has a copy of this action, but not of torchpace.
    - name: Install torchpace
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        if [ -f .github/torchpace-requirement.txt ]; then
          python -m pip install --quiet uv -r .github/torchpace-requirement.txt
        else
          python -m pip install --quiet uv .
        fi
        if ! torchpace --version; then
          echo "error: say where torchpace is to be had in .github/torchpace-requirement.txt"
          exit 2
        fi

    - id: before
      if: inputs.command != 'install'
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        COMMAND: ${{ inputs.command }}
        SHARD: ${{ inputs.shard }}
        TESTS: ${{ inputs.tests }}
      run: torchpace ci prepare "$COMMAND" --args="$ARGS" --shard="$SHARD" ${TESTS:+"--tests=$TESTS"}
    # A self-hosted runner keeps its environments on its own disk.
    - id: restored
      if: inputs.command != 'install' && runner.environment == 'github-hosted'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.before.outputs.environments }}
        key: ${{ steps.before.outputs.key }}
        restore-keys: |
          ${{ steps.before.outputs.key }}
          ${{ steps.before.outputs.shared-key }}
    # Each push adds records of its work. Kept with the environments, they would upload torch again.
    - id: work
      if: steps.restored.outcome == 'success'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/torchpace-work
        key: work-${{ steps.before.outputs.key }}
        restore-keys: |
          work-${{ steps.before.outputs.key }}
          work-${{ steps.before.outputs.shared-key }}

    - name: Run torchpace
      if: inputs.command != 'install'
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        COMMAND: ${{ inputs.command }}
        CPU_TORCH: ${{ inputs.cpu-torch }}
        SHARD: ${{ inputs.shard }}
        TESTS: ${{ inputs.tests }}
        TORCHPACE_JOB_MINUTES: ${{ inputs.timeout-minutes }}
        TORCHPACE_QUIET: ${{ inputs.quiet }}
        WORK_RESTORED: ${{ steps.work.outcome }}
      run: |
        if [ "$CPU_TORCH" = true ]; then
          export PIP_EXTRA_INDEX_URL="${PIP_EXTRA_INDEX_URL:-} https://download.pytorch.org/whl/cpu"
          export UV_TORCH_BACKEND=cpu
        fi
        if [ "$WORK_RESTORED" = success ]; then
          export TORCHPACE_WORK_CACHE="$RUNNER_TEMP/torchpace-work"
        fi
        torchpace ci "$COMMAND" --args="$ARGS" --shard="$SHARD" ${TESTS:+"--tests=$TESTS"}
    # Only what the results branch lacks. If that cannot be told, the whole history goes.
    - id: news
      if: always() && steps.before.outputs.artifact && inputs.command != 'check'
      continue-on-error: true
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
      run: torchpace ci news --args="$ARGS"
    - if: always() && steps.before.outputs.artifact
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.news.outputs.artifact || steps.before.outputs.artifact }}
        # 0 is the repository's own setting.
        retention-days: ${{ inputs.command != 'check' && 7 || 0 }}
        include-hidden-files: true
        overwrite: true

    - id: after
      if: ${{ !cancelled() && steps.restored.outcome == 'success' }}
      shell: bash
      env:
        ENVIRONMENTS: ${{ steps.before.outputs.environments }}
        KEY: ${{ steps.before.outputs.key }}
        RESTORED: ${{ steps.restored.outputs.cache-matched-key }}
      run: torchpace ci cache-key "$ENVIRONMENTS" "$KEY" --restored="$RESTORED"
    - if: ${{ !cancelled() && steps.after.outputs.key }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.before.outputs.environments }}
        key: ${{ steps.after.outputs.key }}
    - id: work-after
      if: ${{ !cancelled() && steps.work.outcome == 'success' }}
      shell: bash
      env:
        KEY: work-${{ steps.before.outputs.key }}
        RESTORED: ${{ steps.work.outputs.cache-matched-key }}
      run: torchpace ci work-key "$RUNNER_TEMP/torchpace-work" "$KEY" --restored="$RESTORED"
    - if: ${{ !cancelled() && steps.work-after.outputs.key }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/torchpace-work
        key: ${{ steps.work-after.outputs.key }}

    # A comment that is refused must not fail the check.
    - name: Comment
      if: >-
        !cancelled() && inputs.command == 'check' && inputs.comment == 'true' && inputs.shard == ''
        && github.event.pull_request.head.repo.full_name == github.repository
      continue-on-error: true
      shell: bash
      env:
        GITHUB_TOKEN: ${{ github.token }}
      run: torchpace ci comment "$RUNNER_TEMP/torchpace-report/comparison.json"
