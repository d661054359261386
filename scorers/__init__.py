"""Scorers. `contract` says what one is."""
