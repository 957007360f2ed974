"""From arguments to a trained checkpoint."""
