"""The callback for the LiteLLM proxy."""
