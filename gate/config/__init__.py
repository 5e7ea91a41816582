"""The policy and spec models, and the loaders that validate a project's files and report all their problems."""
