name: The action on its examples

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions: {}

jobs:
  example:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
      pull-requests: write # for the comment
    strategy:
      fail-fast: false
      matrix:
        example: [ticket-routing, support-agent]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: gate
        uses: ./ # zizmor: ignore[self-repository] actionlint rejects the `$/` form
        with:
          working-directory: examples/${{ matrix.example }}
      - name: Read the outputs as a later step would
        env:
          REPORT: ${{ steps.gate.outputs.report }}
          ROUTES: ${{ steps.gate.outputs.routes }}
        run: |
          jq --exit-status '.verdict == "pass"' "$REPORT"
          jq --exit-status 'length > 0' <<<"$ROUTES"
