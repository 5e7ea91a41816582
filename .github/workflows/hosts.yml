name: The adapters in their hosts

on:
  pull_request:
    paths:
      - .github/workflows/hosts.yml
      - adapters/**
      - docs/adapters.md
      - gate/cli/route.py
      - gate/routing/**
      - gate/service/**
      - scripts/test-hosts
      - tests/hosts/**
      - tests/support/**
  schedule:
    - cron: "23 5 * * 1" # a host's new release can break an adapter
  workflow_dispatch:

permissions:
  contents: read

jobs:
  hosts:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          # Hermes Agent needs 3.13. The last version is the default.
          python-version: |
            3.13
            3.15
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          package-manager-cache: false
      - run: scripts/test-hosts
