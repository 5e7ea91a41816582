"""Parsers for the file formats that the gate reads."""
