"""The one training loop and the one inference path. Knows nothing of layouts or scripts."""
