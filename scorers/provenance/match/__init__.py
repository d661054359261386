"""Decides whether the evidence supports each value in an answer."""
