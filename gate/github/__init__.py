"""The GitHub Action: the runner's inputs, outputs and events, the base commit, and the pull request comment."""
