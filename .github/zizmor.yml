rules:
  unpinned-uses:
    config:
      # These publishers' release tags are trusted. Any other action must be pinned to a commit.
      policies:
        actions/*: ref-pin
        pypa/gh-action-pypi-publish: ref-pin
        org/model-eval-gate: ref-pin
        "*": hash-pin
