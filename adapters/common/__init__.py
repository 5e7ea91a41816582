"""What the Hermes and LiteLLM adapters share: their settings, the gate client and `on_refusal`."""
