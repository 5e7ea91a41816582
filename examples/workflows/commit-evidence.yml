# Runs the trials that a pull request lacks, and commits them to its branch. That push runs the check again.
name: Model eval gate

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  model-eval-gate:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # for the comment
    outputs:
      has-trials: ${{ steps.upload.outputs.artifact-id != '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: gate
        uses: org/model-eval-gate@v1
        with:
          api-key: ${{ secrets.GATE_API_KEY }}
          audit: 50
          max-calls: 2000
          # The run that the app's own push starts measures nothing, so the two cannot loop.
          live: ${{ github.event.sender.type == 'User' && github.event_name == 'pull_request' && 'auto' || 'false' }}
      - id: upload
        if: ${{ always() && steps.gate.outputs.new-trials }}
        uses: actions/upload-artifact@v7
        with:
          name: new-trials
          path: ${{ steps.gate.outputs.new-trials }}
          if-no-files-found: ignore

  # Failing trials are committed too: committing only passing runs would bias the evidence.
  commit-evidence:
    needs: model-eval-gate
    if: >-
      !cancelled() && needs.model-eval-gate.outputs.has-trials == 'true'
      && github.event.sender.type == 'User'
      && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - id: app
        uses: actions/create-github-app-token@v3
        with:
          client-id: ${{ vars.EVIDENCE_APP_CLIENT_ID }}
          private-key: ${{ secrets.EVIDENCE_APP_KEY }}
          permission-contents: write
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.head_ref }}
          token: ${{ steps.app.outputs.token }}
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: new-trials
          path: eval/trials
      - name: Commit and push
        env:
          GH_TOKEN: ${{ steps.app.outputs.token }}
          BOT: ${{ steps.app.outputs.app-slug }}[bot]
        run: |
          git add eval/trials
          bot_id=$(gh api "users/$BOT" --jq .id)
          git -c user.name="$BOT" -c user.email="$bot_id+$BOT@users.noreply.github.com" commit --message "Add trials"
          gh auth setup-git
          git push origin HEAD
