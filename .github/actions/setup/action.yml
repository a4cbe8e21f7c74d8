name: Set up torchpace
description: Installs torchpace, and restores its environments with their Inductor caches

inputs:
  cache:
    description: A name for this job's environments. Leave it empty in a job that measures nothing.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.11"
    - name: Install torchpace
      shell: bash
      run: |
        if [ -f .github/torchpace-requirement.txt ]; then
          python -m pip install -r .github/torchpace-requirement.txt
        else
          python -m pip install .
        fi
        python -m torchpace --version
    # Inductor compiles for the processor that it runs on, and hosted runners have several kinds.
    - id: cpu
      if: inputs.cache != ''
      shell: bash
      run: echo "kind=$(grep -m1 '^flags' /proc/cpuinfo | sha256sum | cut -c1-12)" >> "$GITHUB_OUTPUT"
    - if: inputs.cache != ''
      uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: |
          .asv/env
          .asv/ignite/env
        key: >-
          ${{ inputs.cache }}-${{ steps.python.outputs.python-version }}-${{ steps.cpu.outputs.kind }}-${{
          hashFiles('workloads/pyproject.toml', 'asv.conf.json', 'subjects/*/asv.conf.json') }}
