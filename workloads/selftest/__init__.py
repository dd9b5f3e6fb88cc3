"""Checks that a machine computes, communicates and keeps time correctly."""
