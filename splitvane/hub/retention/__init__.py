"""Expiry, erasure, export and backup of stored data."""
