name: cudaimg
description: Runs a script in reproducible images of CUDA toolkits, one version after another
branding:
  icon: cpu
  color: green

inputs:
  cuda:
    description: Versions, ranges such as '>=12' and recipe files, as `cudaimg matrix` takes them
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
      # In a composite action, these two are right only in `env`.
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: '"$GITHUB_ACTION_PATH/.github/scripts/install" choose >> "$GITHUB_OUTPUT"'
    - uses: actions/cache@v5
      if: steps.source.outputs.key != ''
      with:
        path: ${{ steps.source.outputs.root }}
        key: ${{ steps.source.outputs.key }}
    - name: Install cudaimg
      shell: bash
      env:
        ROOT: ${{ steps.source.outputs.root }}
      run: '"$GITHUB_ACTION_PATH/.github/scripts/install" path "$ROOT" >> "$GITHUB_PATH"'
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
