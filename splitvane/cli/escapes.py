"""Keeps users' text from driving the terminal."""


def printable(line: str) -> str:
    """The line with each control character spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
