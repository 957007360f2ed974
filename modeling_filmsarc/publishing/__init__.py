"""Putting a checkpoint or a dataset before other people."""
