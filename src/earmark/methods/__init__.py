"""Small pure functions. Knows nothing of files."""
