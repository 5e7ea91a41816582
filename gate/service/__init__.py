"""The HTTP API: record production outcomes, and route requests from them."""
