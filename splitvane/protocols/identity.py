"""Who a request's user id names: nobody, where it is a placeholder, and one user across their sessions."""

import re
from typing import Any

from splitvane.protocols.values import decode, identifier, table
from splitvane.words import MISSING

_SHARED_IDS = ("anonymous", "anonymoususer", "anon", "guest", "unknown", "default", "[object object]", "false")
# Nan, Nat, Na and Nil are also people, so with a capital they count as names.
_NOBODY = frozenset({*MISSING, *_SHARED_IDS, "00000000-0000-0000-0000-000000000000"})
_FIRST_NAMES = ("Nan", "Nat", "Na", "Nil")
_UNFILLED = re.compile(
    r"(?:user|customer|uid|id|task|session)[-_:/ ]+(?:none|null|undefined|nil|anonymous|unknown)|default[-_ ]user"
    r"|[$#]?\{+ ?[\w.]* ?\}+|<\w+>|\$[a-z_]+|%[sd]"
)
_CLAUDE_CODE = re.compile(r"user_([^_]+)_account_([^_]*)_session_[^_]+")


def named(value: Any) -> str | None:
    """A user's or a task's id, unless it is what a program sends when it has none."""
    name = identifier(value)
    if name and ((lower := name.lower()) in _NOBODY or _UNFILLED.fullmatch(lower)) and name not in _FIRST_NAMES:
        return None
    return name


def user_named(value: Any) -> str | None:
    """The user in an id. Claude Code's also holds the session, and its account is empty under an API key."""
    if type(value) is str and "session" in value:
        if found := _CLAUDE_CODE.fullmatch(value):
            return named(found[2]) or named(found[1])
        if "session_id" in (parts := table(decode(value.encode(errors="replace")))):
            return named(parts.get("account_uuid")) or named(parts.get("device_id")) or named(value)
    return named(value)
