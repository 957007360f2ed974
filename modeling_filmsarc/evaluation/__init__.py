"""Measuring models and datasets, and explaining decisions."""
