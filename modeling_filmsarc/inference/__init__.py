"""Opening checkpoints and scoring posts with them."""
