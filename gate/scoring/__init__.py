"""Grade trials and evaluate each model's eligibility. This package does no I/O, and this module imports nothing."""
