"""Which plan each of a folder's workers serves.

A worker keeps a file that holds its plan's version, under a lock that ends with its process. So a worker that is frozen
is still listed, and one that was killed is not.
"""

import fcntl
import os
import secrets
from contextlib import suppress
from pathlib import Path

import structlog

log = structlog.get_logger()

_FOLDER = "workers"
_VERSION_BYTES = 64


class WorkerRecord:
    """This process's entry in the list. Where it cannot be written, the worker serves all the same."""

    def __init__(self, folder: Path) -> None:
        # Containers that share a folder may have the same process ids.
        self._path = folder / _FOLDER / f"{os.getpid()}.{secrets.token_hex(4)}"
        self._descriptor: int | None = None

    def serves(self, plan_version: str) -> None:
        try:
            if self._descriptor is None:
                self._descriptor = self._create()
            os.pwrite(self._descriptor, plan_version.encode().ljust(_VERSION_BYTES), 0)
        except OSError as error:
            log.warning("worker_not_listed", problem=error.strerror, hint="Controls cannot confirm this worker's plan.")

    def _create(self) -> int:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        # It gets its name only once it is locked, or a reader would take it for a dead worker's.
        draft = self._path.with_name(f".{self._path.name}")
        descriptor = os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        draft.rename(self._path)
        return descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def plan_versions(folder: Path) -> dict[str, str]:
    """Each live worker, by its process id, with its plan's version. That is empty while it has no plan."""
    found = {}
    for path in sorted((folder / _FOLDER).glob("[0-9]*")):
        with suppress(OSError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found[path.name if path.stem in found else path.stem] = file.read().decode(errors="replace").strip()
            else:
                path.unlink()
    return found
