# Pull requests from forks and from Dependabot get no key, and are checked against their committed trials.
# To measure one, a maintainer reads its diff, then runs this workflow with that commit's hash.
name: Measure a fork's commit

on:
  workflow_dispatch:
    inputs:
      commit:
        description: The full hash of the commit that you read
        required: true

permissions: {}

jobs:
  measure:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      # Add no step that runs the fork's code. The gate only reads its files, and they cannot redirect the key.
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.commit }}
          persist-credentials: false
      - id: gate
        uses: org/model-eval-gate@v1
        with:
          api-key: ${{ secrets.GATE_API_KEY }}
          live: true
          audit: 50
          max-calls: 1000
          advisory: true # the pull request's own check gives the verdict, once it has these trials
      - if: ${{ always() && steps.gate.outputs.new-trials }}
        uses: actions/upload-artifact@v7
        with:
          name: ${{ steps.gate.outputs.artifact }}
          path: ${{ steps.gate.outputs.new-trials }}
          if-no-files-found: ignore
