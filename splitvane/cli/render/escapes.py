"""Keeps users' text from driving the terminal."""

_HARMLESS = "\u00a0\u202f\u3000\u200c\u200d"
"""Spaces and joiners that ordinary French, Japanese, Persian and emoji hold, though Python calls them unprintable."""


def printable(line: str) -> str:
    """The line with each control character spelt out."""
    return "".join(char if char.isprintable() or char in _HARMLESS else repr(char)[1:-1] for char in line)
