"""Writes results for a terminal, as Markdown or as JSON."""
