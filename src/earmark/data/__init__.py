"""Any layout to one clip table, and audio to cached spectrograms. Knows nothing of training."""
