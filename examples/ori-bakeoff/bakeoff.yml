# Copy to .github/workflows/. Once a month, Ori runs a mode's tasks over other models, and the gate reports whether
# one is worth measuring. It changes no policy and pushes nothing.
name: Monthly bake-off

on:
  schedule:
    - cron: "17 6 1 * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: bakeoff

env:
  MODE: order-support

jobs:
  bakeoff:
    name: Bake-off
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"

      - name: Install the gate, Bun and Ori
        shell: bash
        run: |
          pip install git+https://github.com/org/model-eval-gate@v1
          curl -fsSL https://bun.sh/install | bash
          echo "$HOME/.bun/bin" >> "$GITHUB_PATH"
          curl -fsSL https://openrouter.ai/labs/ori/install.sh | bash

      - name: Write the eval from the spec
        run: gate ori emit --mode "$MODE" --shape bakeoff --limit 5 --max-prompt-price 0.000001 --out .

      - name: Run it
        env:
          # Ori gives the models a shell on this runner. Use a key of its own, with a spending limit.
          OPENROUTER_API_KEY: ${{ secrets.BAKEOFF_OPENROUTER_API_KEY }}
        # Ori exits 1 when any model fails a test, which is normal here. The next step rejects malformed output.
        run: |
          mkdir -p features
          ori eval "evals/$MODE/$MODE.bakeoff.eval.ts" --json > bakeoff.json || true

      - name: Propose
        # Exit 1 means that no change is ready to make, which is a normal result. Exit 2 fails the job.
        run: gate import bakeoff.json --mode "$MODE" --record --format markdown >> "$GITHUB_STEP_SUMMARY" || [ $? -eq 1 ]

      - uses: actions/upload-artifact@v7
        with:
          name: bakeoff-trials
          path: eval/trials/
