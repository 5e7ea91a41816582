"""The plug-in for Hermes Agent."""
