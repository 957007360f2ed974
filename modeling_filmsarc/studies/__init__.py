"""Grids of training runs, and the baselines that they compare with."""
