"""The one error that is shown to people as it stands."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something that the user can mend. The message says where, what and what next."""


class NotFoundError(UserError):
    """The user named something that does not exist."""


def choices(given: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists them when none is near."""
    names = sorted(valid)
    by_folded = {name.casefold(): name for name in names}
    if nearest := get_close_matches(given.casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    if not names:
        return "There are none."
    return "Choose from " + ", ".join(f'"{name}"' for name in names) + "."
