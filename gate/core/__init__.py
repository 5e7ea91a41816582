"""Types, errors and utilities that every layer shares."""
