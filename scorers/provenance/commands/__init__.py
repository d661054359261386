"""Checks claims of having run a command: `code` finds it, `claims` reads the claim, and `history` knows what ran."""
