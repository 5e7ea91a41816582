# Make the job `model-eval-gate` a required status check. Add no `paths:` filter: a required check
# that never starts blocks the pull request, and a check with no missing trials makes no model calls.
name: Model eval gate

on:
  pull_request:
  merge_group:
  schedule:
    - cron: "17 6 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  model-eval-gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write # to post the report comment
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - id: gate
        uses: org/model-eval-gate@v1
        with:
          # With an OpenRouter, OpenAI, Anthropic or Gemini key in this secret, the job runs the missing trials. Any other
          # provider also requires `base-url`. Without the secret, the job checks the committed trials.
          api-key: ${{ secrets.GATE_API_KEY }}
          # Enough to measure every case with all extra rounds, and the audit. Raise it as the cases grow.
          max-calls: 1600
          # One new trial on each of this many random cases checks that the stored trials reproduce.
          audit: 50
          # Trials that run in the merge queue cannot be committed.
          live: ${{ github.event_name == 'merge_group' && 'false' || 'auto' }}
          # The weekly run fails two weeks before evidence expires.
          expiring-within: ${{ !github.event.pull_request && !github.event.merge_group && '14' || '' }}

      - name: Upload the new trials
        if: ${{ always() && steps.gate.outputs.new-trials }}
        uses: actions/upload-artifact@v7
        with:
          name: ${{ steps.gate.outputs.artifact }}
          path: ${{ steps.gate.outputs.new-trials }}
          if-no-files-found: ignore
