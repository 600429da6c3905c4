name: ortwatch
description: Fail the job if a rebuilt image has lost its GPU, its answers, its speed or its memory. See docs/ci.md.
inputs:
  image:
    description: The image to gate. Push it first, so that later runs can pull it as their baseline.
    required: true
  suite:
    description: A suite, a model or a folder of models.
    default: ""
  app:
    description: The application's own warm-up or test command, in place of a suite or beside one.
    default: ""
  accept:
    description: Make this build the baseline. The first run needs it.
    default: "false"
  trigger:
    description: Have the Prefect server in PREFECT_API_URL measure the image on its own worker.
    default: "false"
  engine:
    description: What starts the image, as in --target ENGINE:IMAGE.
    default: docker
  flags:
    description: More flags for the command, quoted as in a shell.
    default: ""
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      # The image brings its own ONNX Runtime, so none is downloaded.
      run: |
        venv="$RUNNER_TEMP/ortwatch"
        sh "$GITHUB_ACTION_PATH/scripts/make_venv.sh" python3 "$venv"
        printf '%s\n' onnxruntime onnxruntime-gpu > "$venv/excludes.txt"
        cd "$GITHUB_ACTION_PATH"
        "$venv/bin/uv" pip install --quiet --python "$venv" --constraints constraints.txt --excludes "$venv/excludes.txt" ".[postgres]"
    - id: history
      shell: bash
      env: {INPUTS: "${{ toJSON(inputs) }}"}
      run: '"$RUNNER_TEMP/ortwatch/bin/python" "$GITHUB_ACTION_PATH/scripts/action.py" history >> "$GITHUB_OUTPUT"'
    - if: steps.history.outputs.key
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.history.outputs.folder }}
        key: ${{ steps.history.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.history.outputs.key }}-
    - id: gate
      shell: bash
      env: {INPUTS: "${{ toJSON(inputs) }}"}
      run: '"$RUNNER_TEMP/ortwatch/bin/python" "$GITHUB_ACTION_PATH/scripts/action.py" gate'
    - if: ${{ !cancelled() && steps.gate.outputs.save == 'true' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.history.outputs.folder }}
        key: ${{ steps.history.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
