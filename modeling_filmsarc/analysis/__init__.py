"""Using a trained checkpoint on data."""
