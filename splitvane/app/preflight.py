"""What is checked and claimed before anything starts, so that a mistake is one clear message."""

import resource
from contextlib import suppress
from pathlib import Path

import structlog

from splitvane.bus.folder import make_private, replace
from splitvane.bus.planfile import PlanFile
from splitvane.config import secrets
from splitvane.config.keys import require_keys
from splitvane.config.ports import claim
from splitvane.config.root import API_KEY_VARIABLE, Config, is_loopback
from splitvane.errors import UserError

log = structlog.get_logger()

OPEN_FILES = 65536
HUB_ADDRESS_FILE = "hub.address"


def check_proxy(path: Path, config: Config) -> None:
    require_keys(config, path)
    exposed = not is_loopback(config.listen_address.host)
    if exposed and secrets.adds_key(config.planned()) and not secrets.secret_in(API_KEY_VARIABLE):
        raise UserError(
            f'{path}: listen is "{config.listen}" and the proxy adds an upstream key, so anyone who reached it could '
            f"spend that key. Set {API_KEY_VARIABLE}, and have callers send it in the X-Splitvane-Key header."
        )
    if exposed and not secrets.secret_in(API_KEY_VARIABLE) and not config.trusted_network:
        raise UserError(
            f'{path}: listen is "{config.listen}", which other machines can reach, and {API_KEY_VARIABLE} is not set, '
            "so anyone could invent users and decide an experiment. Set it and have callers send it in the "
            "X-Splitvane-Key header, or set trusted_network = true if every machine that can reach it is trusted."
        )


def allow_more_open_files() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def has_cached_plan(config: Config) -> bool:
    return PlanFile(config.data).read() is not None


def prepare_folder(config: Config) -> None:
    try:
        make_private(config.data)
    except UserError as error:
        if not has_cached_plan(config) or config.data.stat().st_mode & 0o077:
            raise
        log.error("data_not_writable", problem=str(error), hint="The cached plan is served, and nothing is recorded.")


def free_admin_port(path: Path, config: Config, *, wait: bool = True) -> None:
    """Claim the admin port and the store for a new hub and, with `wait`, see that the port is free.

    A replica that runs from the same config reads the note and lets go of the port, as does a `serve` that is stopping.
    """
    with suppress(OSError):
        replace(config.data / HUB_ADDRESS_FILE, config.admin.encode())
    if wait:
        claim(path, "admin", config.admin_address).close()


def hub_claim(config: Config) -> tuple[int, int] | None:
    """This changes each time that a hub is about to start in the folder."""
    with suppress(OSError):
        stat = (config.data / HUB_ADDRESS_FILE).stat()
        return stat.st_ino, stat.st_mtime_ns
    return None


def is_left_to_hub(config: Config) -> bool:
    note = config.data / HUB_ADDRESS_FILE
    return note.exists() and note.read_text() == config.admin
