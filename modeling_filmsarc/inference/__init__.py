"""Loading checkpoints, and scoring many posts quickly."""
