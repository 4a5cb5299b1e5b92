"""Training: splits, methods, losses and the training loop. Nothing here imports Ray."""
