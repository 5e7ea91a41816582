"""Adapters that generate input for other tools."""
