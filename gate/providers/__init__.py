"""Clients for LLM APIs."""
