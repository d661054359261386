"""The errors that are shown to people as they stand, and the wording that they share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something that the user can mend. The message says where, what and what next."""

    http_status = 400


class NotFoundError(UserError):
    """The user named something that does not exist."""

    http_status = 404


class BusyError(UserError):
    """The same request may succeed a little later."""

    http_status = 429


def choices(given: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists them when none is near."""
    names = sorted(valid)
    by_folded = {name.casefold(): name for name in names}
    if nearest := get_close_matches(given.casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    if not names:
        return "There are none."
    return "Choose from " + ", ".join(f'"{name}"' for name in names) + "."


def require_experiment(name: str | None, known: Collection[str]) -> None:
    """None asks for no experiment in particular, and passes."""
    if name is not None and name not in known:
        raise NotFoundError(f'There is no experiment "{name}". {choices(name, known)}')
