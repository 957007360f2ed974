"""Labelled datasets for training and evaluation."""
