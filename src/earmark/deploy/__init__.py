"""Use a trained ensemble elsewhere: the bundle, tagging and export."""
