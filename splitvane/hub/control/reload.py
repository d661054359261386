"""Reads the config again when it or a file that it names changes, and on SIGHUP."""

from collections.abc import Iterable
from pathlib import Path

import structlog

from splitvane.config.keys import require_keys
from splitvane.config.loading import load
from splitvane.errors import UserError
from splitvane.hub.context import Hub

log = structlog.get_logger()

POLL_SECONDS = 0.25
NEEDS_RESTART = (
    "listen",
    "trusted_network",
    "admin",
    "data",
    "store_memory_megabytes",
    "redis",
    "redis_password_env",
    "sentinel_password_env",
    "http",
    "feedback",
    "journal",
)

Stamps = dict[Path, tuple[int, int, int] | None]


def _stamps(paths: Iterable[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        try:
            found = path.stat()
            stamps[path] = (found.st_mtime_ns, found.st_size, found.st_ino)
        except OSError:
            stamps[path] = None
    return stamps


class Reloader:
    def __init__(self, hub: Hub, path: Path) -> None:
        self._hub, self._path = hub, path
        self._loaded: Stamps = {}
        self._seen: Stamps = {}
        self._started = False

    def request(self) -> None:
        self._loaded = {}

    async def run(self) -> None:
        await self._hub.repeat("reload", self.poll)

    async def poll(self) -> float:
        # Files must have stood still for one poll: a half-written prompt would start a run of its own.
        seen, self._seen = self._seen, _stamps(self._loaded or [self._path])
        if self._seen == seen != self._loaded:
            await self._reload()
        await self._hub.control.save()
        return POLL_SECONDS

    async def _reload(self) -> None:
        control, files, problem = self._hub.control, [self._path], None
        try:
            config = load(self._path, files)
            # Replicas have environments of their own.
            if not config.redis:
                require_keys(config, self._path)
        except UserError as error:
            problem = f"{error}\nRevision {control.plan.revision} is still being served."
        else:
            self._hub.next_home = config.home
            kept = {key: getattr(control.config, key) for key in NEEDS_RESTART}
            if waiting := [key for key in kept if getattr(config, key) != kept[key]]:
                problem = f"{self._path}: {', '.join(waiting)} changed. Restart splitvane to apply that."
            await control.reconfigure(config.model_copy(update=kept))
            if self._started:
                log.info("config_reloaded", revision=control.plan.revision)
        # A stamp from before the read is kept, so that an edit during it is not missed.
        self._loaded = {path: self._seen.get(path, stamp) for path, stamp in _stamps(files).items()}
        self._started = True
        if problem:
            log.warning("config_not_applied", problem=problem)
        control.set_problem(problem)
