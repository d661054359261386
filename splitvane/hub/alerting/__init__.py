"""Raises, resolves and delivers alerts."""
