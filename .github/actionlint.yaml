paths:
  examples/workflows/commit-evidence.yml:
    ignore:
      # actionlint's table of inputs predates create-github-app-token 3.1, which replaces app-id with client-id.
      - 'missing input "app-id"'
      - 'input "client-id" is not defined'
