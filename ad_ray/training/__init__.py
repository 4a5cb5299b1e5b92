"""The one training loop. It knows nothing of Ray."""
