"""Record the model calls of the user's program through a loopback proxy, and replay them after an edit."""
