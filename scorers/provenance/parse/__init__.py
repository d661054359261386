"""Reads numbers, dates, times and identifiers out of answers and evidence."""
