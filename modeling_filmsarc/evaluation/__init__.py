"""Measuring the quality of a model and of a dataset."""
