"""What the readers of values and of times share."""

import unicodedata

_BLANKS = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n"})


class CellError(ValueError):
    """A cell that cannot be read. The message continues a sentence that the cell's text begins."""

    def __init__(self, cell: str, message: str) -> None:
        super().__init__(message)
        self.cell = cell


def plain(cell: str) -> str:
    """The cell in lower case, with full-width signs and odd spaces made ordinary. Empty where it marks a gap."""
    text = unicodedata.normalize("NFKC", cell).strip().lower()
    return "" if text in _BLANKS else text
