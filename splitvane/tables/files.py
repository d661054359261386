"""Opens a user's text file, and reads JSON Lines from it."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import msgspec

from splitvane.errors import UserError

_HALF_A_PAIR = re.compile(r"[\ud800-\udfff]")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8, perhaps gzipped, with line ends as they are. A fault while it is being read becomes a `UserError`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8; in a spreadsheet, as "CSV UTF-8".') from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object in the file, with its line number. Blank lines are skipped."""
    with open_text(path) as file:
        yield from decode_lines(path, file)


def decode_lines(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    return ((number, decode_line(path, number, line)) for number, line in enumerate(lines, 1) if line.strip())


def decode_line(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        record = _decode(line)
    except (ValueError, RecursionError) as error:
        problem = "opens a JSON array" if line.lstrip().startswith("[") else f"is not valid JSON ({error})"
        raise UserError(f"{path}, line {number} {problem}. Write one whole JSON object on each line.") from None
    if not isinstance(record, dict):
        kind = "array" if isinstance(record, list) else "value"
        raise UserError(f"{path}, line {number} is a JSON {kind}. Write one JSON object on each line.")
    return record


def _decode(line: str) -> object:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        # Python's own encoder writes NaN for a missing number, and only its own, slower decoder takes that.
        # It also takes half an emoji, which JavaScript's `slice` leaves behind and nothing later could encode.
        return json.loads(_HALF_A_PAIR.sub("\ufffd", json.dumps(json.loads(line), ensure_ascii=False)))
