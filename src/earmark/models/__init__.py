"""Networks by name. Knows nothing of training."""
