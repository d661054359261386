"""The last good plan on disk. The hub or a replica's shipper writes it, and workers follow it."""

from pathlib import Path

import msgspec
import structlog

from splitvane.bus.folder import replace
from splitvane.plan import Plan

log = structlog.get_logger()


def encode(plan: Plan) -> bytes:
    return msgspec.json.encode(plan)


def decode(content: bytes) -> Plan | None:
    try:
        return msgspec.json.decode(content, type=Plan)
    except msgspec.DecodeError:
        log.warning("plan_unreadable", hint="The last good plan stays in force. Run one version everywhere.")
        return None


class PlanFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "plan.json"
        self._stamp: tuple[int, int] | None = None
        self._plan: Plan | None = None
        self._intact = False

    def read(self) -> Plan | None:
        """The last good plan: the same object until the file changes."""
        try:
            stat = self._path.stat()
            if (stamp := (stat.st_ino, stat.st_mtime_ns)) != self._stamp:
                found = decode(self._path.read_bytes())
                self._stamp, self._plan, self._intact = stamp, found or self._plan, found is not None
        except OSError:
            self._stamp, self._intact = None, False
        return self._plan

    def write(self, content: bytes) -> None:
        """Save an encoded plan, unless the file holds it already."""
        held = self.read()
        if not (self._intact and held and encode(held) == content):
            replace(self._path, content)
