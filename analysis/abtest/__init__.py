"""Compares the arms of an A/B test, from per-user sums to a verdict."""
