# The action runs no code from the repository, so an earlier step runs the Python graders.
# Keep the trigger `pull_request`: under `pull_request_target`, a fork's grader could read the secrets.
name: Model eval gate

on:
  pull_request:

permissions: {}

jobs:
  model-eval-gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write # to post the report comment; a fork's token is read-only regardless
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # the merge commit and the base, HEAD^1
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"

      # Also install the packages that the graders import.
      - run: pip install "model-eval-gate @ git+https://github.com/org/model-eval-gate@v1"

      - name: Measure, and run the Python graders
        run: gate run --allow-code --base 'HEAD^1' --max-calls 1600
        continue-on-error: true # the action gives the verdict
        env:
          # Empty for a fork, whose committed answers are still scored.
          OPENROUTER_API_KEY: ${{ github.event.pull_request.head.repo.full_name == github.repository && secrets.OPENROUTER_API_KEY || '' }}

      # Give it no key: code that ran earlier in a job can read the secrets of the later steps.
      - id: gate
        uses: org/model-eval-gate@v1

      - name: Upload the new trials and scores
        if: ${{ always() && steps.gate.outputs.new-trials }}
        uses: actions/upload-artifact@v7
        with:
          name: ${{ steps.gate.outputs.artifact }}
          path: ${{ steps.gate.outputs.new-trials }}
          if-no-files-found: ignore
