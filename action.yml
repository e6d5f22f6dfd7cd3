name: tracediff
description: Measure a command against the commit that a change is based on, and explain any slowdown.
inputs:
  command:
    description: A command that does a few seconds of the work, such as `python bench.py`.
    required: true
  against:
    description: The commit to compare with. By default, a pull request's base, or the commit before a push.
    default: ${{ github.event.pull_request.base.sha || github.event.before }}
  fail-above:
    description: Fail when the command is surely slower by more than this percentage.
    default: "5"
  arguments:
    description: More flags for `tracediff run`, divided by spaces, such as `--source --verify --yes`.
    default: ""
  artifact:
    description: The name under which the HTML report is kept.
    default: tracediff-report
runs:
  using: composite
  steps:
    - name: Install tracediff, apart from the job's packages
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/tracediff"
        "$RUNNER_TEMP/tracediff/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Measure
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_FAIL_ABOVE: ${{ inputs.fail-above }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
      run: |
        against=$INPUT_AGAINST
        if ! git cat-file -e "$against^{commit}" 2>/dev/null; then
          git fetch --quiet --depth=1 --end-of-options origin "$against"
          against=FETCH_HEAD
        fi
        out=$(mktemp -d "$RUNNER_TEMP/tracediff-XXXXXX")
        rm -f "$RUNNER_TEMP/tracediff-report.html"
        read -ra arguments <<< "$INPUT_ARGUMENTS"
        status=0
        "$RUNNER_TEMP/tracediff/bin/tracediff" run --against "$against" --fail-above "$INPUT_FAIL_ABOVE" \
          --captures "$out/captures" --markdown "$out/summary.md" -o "$RUNNER_TEMP/tracediff-report.html" \
          "${arguments[@]}" -- "$INPUT_COMMAND" < /dev/null || status=$?
        if [ -f "$out/summary.md" ]; then cat "$out/summary.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$status"
    - name: Keep the report
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/tracediff-report.html
        if-no-files-found: ignore
