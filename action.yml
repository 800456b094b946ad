name: cudaimg
description: Runs a script in reproducible images of CUDA toolkits, one version after another
branding:
  icon: cpu
  color: green

inputs:
  cuda:
    description: Versions in quotes such as '13.0', series such as 13.x, ranges such as '>=12', and recipe files
    default: current
  run:
    description: The script, run by bash in the checkout. With none, the action only puts cudaimg on PATH
    default: ''
  components:
    description: Hold only these components, such as nvcc,cublas
    default: ''
  with:
    description: Add-ons, such as cudnn,nccl
    default: ''
  gpus:
    description: The cards to attach on a runner that has some, as `cudaimg run --gpus` takes them
    default: none
  clean:
    description: With true, each version works in a clean copy of the checkout, and what it writes there is lost
    default: 'false'

runs:
  using: composite
  steps:
    - id: source
      name: Download cudaimg's release, or identify its source
      shell: bash
      # In a composite action, github.action_repository and action_ref are right only in `env`.
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: '"$GITHUB_ACTION_PATH/.github/scripts/install" choose >> "$GITHUB_OUTPUT"'
    # actions/cache saves in a post step, which loses these outputs when another composite action calls this one.
    - id: restore
      uses: actions/cache/restore@v5
      if: steps.source.outputs.key != ''
      with:
        path: ${{ steps.source.outputs.root }}
        key: ${{ steps.source.outputs.key }}
    - name: Install cudaimg
      shell: bash
      env:
        ROOT: ${{ steps.source.outputs.root }}
      run: '"$GITHUB_ACTION_PATH/.github/scripts/install" path "$ROOT" >> "$GITHUB_PATH"'
    - uses: actions/cache/save@v5
      if: steps.source.outputs.key != '' && steps.restore.outputs.cache-hit != 'true'
      with:
        path: ${{ steps.source.outputs.root }}
        key: ${{ steps.source.outputs.key }}
    - name: Run in each version
      if: inputs.run != ''
      shell: bash
      env:
        CUDA: ${{ inputs.cuda }}
        SCRIPT: ${{ inputs.run }}
        COMPONENTS: ${{ inputs.components }}
        WITH: ${{ inputs.with }}
        GPUS: ${{ inputs.gpus }}
        CLEAN: ${{ inputs.clean }}
      run: '"$GITHUB_ACTION_PATH/.github/scripts/run-in-each"'
