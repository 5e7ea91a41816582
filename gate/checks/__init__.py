"""Findings and the verdict, computed from assessments. This package does no I/O."""
