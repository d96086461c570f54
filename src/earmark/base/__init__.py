"""Settings, files and messages. Knows nothing of audio."""
