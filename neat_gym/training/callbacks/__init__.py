"""Observers of a training loop: progress, the run directory, figures and the user's functions."""
