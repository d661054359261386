"""The replicas that the hub has heard from, and which of their workers serve its plan."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from splitvane.analysis import wording
from splitvane.bus.folder import replace
from splitvane.bus.status import FolderStatus
from splitvane.plan import Plan

LOCAL = "local"
"""The hub's own data folder."""
LIVE_SECONDS = 10.0
REMEMBER_SECONDS = 600.0
"""A replica that falls silent without having stopped may still be serving, so it counts for this long."""
HANDOVER_SECONDS = 3.0
"""After a replica has stopped, its successor in the same folder has this long to be heard from."""
SAVE_SECONDS = 30.0


class Rollout(msgspec.Struct, frozen=True):
    """How far a plan has got. A worker is named `REPLICA/PROCESS ID`."""

    workers: list[str] = []
    """Those that serve it."""
    behind: dict[str, str] = {}
    """Each worker or replica that is not known to serve it, with the reason."""


class _Heard(msgspec.Struct):
    status: FolderStatus
    at: float
    remember_seconds: float = REMEMBER_SECONDS


class Replicas:
    """It is kept in the data folder, so that a hub that restarts still knows of a replica that is cut off."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "replicas.json"
        self._heard: dict[str, _Heard] = {}
        self._saved: tuple[set[str], float] = (set(), 0.0)

    def load(self) -> None:
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Heard])
            shift = time.monotonic() - time.time()
            self._heard = {name: msgspec.structs.replace(each, at=each.at + shift) for name, each in saved.items()}
            self._saved = set(saved), 0.0

    def save(self) -> None:
        now, (names, saved_at) = time.monotonic(), self._saved
        remote = {name: each for name, each in self._heard.items() if name != LOCAL}
        if set(remote) != names or (remote and now - saved_at > SAVE_SECONDS):
            shift = time.time() - now
            dated = {name: msgspec.structs.replace(each, at=each.at + shift) for name, each in remote.items()}
            replace(self._path, msgspec.json.encode(dated))
            self._saved = set(remote), now

    def hear(self, statuses: Mapping[str, FolderStatus | None]) -> None:
        """None is from a replica that has stopped."""
        for name, status in statuses.items():
            if status:
                self._heard[name] = _Heard(status, time.monotonic())
            elif name in self._heard:
                self._heard[name] = _Heard(self._heard[name].status, time.monotonic(), HANDOVER_SECONDS)

    def forget_silent(self) -> None:
        now = time.monotonic()
        self._heard = {name: each for name, each in self._heard.items() if now - each.at < each.remember_seconds}

    def live(self) -> dict[str, FolderStatus]:
        return {name: each.status for name, each in self._heard.items() if time.monotonic() - each.at < LIVE_SECONDS}

    def rollout(self, plan: Plan) -> Rollout:
        found = [pair for name, heard in sorted(self._heard.items()) for pair in _problems(name, heard, plan)]
        return Rollout([name for name, problem in found if not problem], {name: why for name, why in found if why})


def _problems(replica: str, heard: _Heard, plan: Plan) -> Iterator[tuple[str, str | None]]:
    status, silent_seconds = heard.status, time.monotonic() - heard.at
    silence = f", and was last heard from {wording.duration(silent_seconds)} ago" * (silent_seconds >= LIVE_SECONDS / 2)
    for worker, version in status.workers.items():
        yield f"{replica}/{worker}", None if version == plan.version else f"has an earlier plan{silence}"
    # A worker that is being replaced will read the folder's plan. Replicas of version 0.1.0 tell only the revision.
    if not status.workers and replica != LOCAL:
        yield replica, None if status.plan_revision == plan.revision else f"has an earlier plan{silence}"
