"""Pure functions over recorded runs."""
