# One gate, comment and artifact for each project. Require the job `model-eval-gate`, which aggregates their results.
name: Model eval gate

on:
  pull_request:
  merge_group:

permissions: {}

jobs:
  project:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # for the comment
    strategy:
      fail-fast: false
      matrix:
        project: [services/support, services/search]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: gate
        uses: org/model-eval-gate@v1
        with:
          working-directory: ${{ matrix.project }}
          scope: changed # one team's blocked mode does not block another's change
          api-key: ${{ secrets.GATE_API_KEY }}
          audit: 50
          max-calls: 2000
          live: ${{ github.event_name == 'merge_group' && 'false' || 'auto' }}
      - if: ${{ always() && steps.gate.outputs.new-trials }}
        uses: actions/upload-artifact@v7
        with:
          name: ${{ steps.gate.outputs.artifact }}
          path: ${{ steps.gate.outputs.new-trials }}
          if-no-files-found: ignore

  model-eval-gate:
    needs: project
    if: ${{ always() }} # a job that is skipped counts as a pass
    runs-on: ubuntu-latest
    steps:
      - env:
          RESULT: ${{ needs.project.result }}
        run: test "$RESULT" = success
