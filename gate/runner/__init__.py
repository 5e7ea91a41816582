"""Run the missing trials: plan them, call a model or the user's program, and store the results."""
