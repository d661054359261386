"""What the readers of names, values and times share."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from splitvane.words import MISSING


class CellError(ValueError):
    """A cell that cannot be read. The message continues a sentence that the cell's text begins."""

    def __init__(self, cell: str, message: str) -> None:
        super().__init__(message)
        self.cell = cell


def plain(cell: str) -> str:
    """The cell in lower case, with full-width signs and odd spaces made ordinary. Empty where it marks a gap."""
    text = unicodedata.normalize("NFKC", cell).strip().lower()
    return "" if text in MISSING else text


def one_spelling(names: Sequence[str], preferred: Iterable[str] = ()) -> list[str]:
    """Names that differ only in letter case, width or a final full stop are one: as preferred, or as most have it."""
    counts = Counter(names)
    ranked = [*sorted(counts, key=lambda name: (counts[name], name)), *preferred]
    keys = {name: unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".") for name in ranked}
    spellings = {keys[name]: name for name in ranked}
    return [spellings[keys[name]] for name in names]
