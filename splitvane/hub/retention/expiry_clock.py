"""The time by which text expires. Deleting cannot be undone, so a clock that jumps ahead is not believed at once."""

import time

import msgspec
import structlog

from splitvane.clock import HOUR
from splitvane.store import state
from splitvane.store.database import Connection

log = structlog.get_logger()

JUMP_SECONDS = HOUR
"""A clock that is further ahead than this has jumped, or the hub was stopped for that long."""
CONFIRM_SECONDS = HOUR
"""How long the hub must run with a clock that has jumped before it believes it."""
SAVE_SECONDS = 600


class _Reading(msgspec.Struct, frozen=True):
    time: float
    doubted_seconds: float = 0.0


class ExpiryClock:
    def __init__(self) -> None:
        self._last: _Reading | None = None
        self._read_at = time.monotonic()

    def read(self, db: Connection, now: float) -> float:
        """`now`, unless that has jumped ahead of the last reading and the time that has passed since."""
        saved = state.load(db, "expiry_clock", _Reading, _Reading(-1))
        last = self._last or (saved if saved.time >= 0 else _Reading(now))
        passed, self._read_at = time.monotonic() - self._read_at, time.monotonic()
        doubted = _Reading(last.time + passed, last.doubted_seconds + passed)
        has_jumped = now > doubted.time + JUMP_SECONDS and doubted.doubted_seconds < CONFIRM_SECONDS
        self._last = reading = doubted if has_jumped else _Reading(now)
        if has_jumped and not last.doubted_seconds:
            log.info("expiry_delayed", hint="The clock is far past its last reading. Expiry follows it in an hour.")
        if has_jumped or saved.doubted_seconds or abs(reading.time - saved.time) > SAVE_SECONDS:
            state.save(db, "expiry_clock", reading)
        return reading.time
