"""Stores the records that workers have journalled, in `service`."""
