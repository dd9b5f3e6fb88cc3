"""Matched comparisons of runs."""
