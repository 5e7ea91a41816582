"""Select the model for a request, from those that the check approves. This module imports nothing."""
