"""Stores the records that workers have journalled."""
