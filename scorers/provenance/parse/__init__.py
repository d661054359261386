"""Reads `values` out of text.

`reading` finds them, with `units` and `dates`. `prose` keeps those that an answer asserts, `subjects` says what they
are about, and `mentions` collects those of the evidence.
"""
