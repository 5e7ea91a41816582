"""The use cases, shared by the CLI, the action and the Python API."""
