"""Audio tagging from a few trusted labels and many noisy ones."""
