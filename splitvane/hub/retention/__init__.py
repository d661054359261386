"""Expiry, erasure, export and backup, in `service`. `expiry_clock` keeps a wrong clock from deleting text."""
