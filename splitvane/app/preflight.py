"""What is checked and claimed before anything starts, so that a mistake is one clear message."""

import resource
from contextlib import suppress
from pathlib import Path

from splitvane.bus.folder import replace
from splitvane.config import secrets
from splitvane.config.keys import require_keys
from splitvane.config.ports import claim
from splitvane.config.root import API_KEY_VARIABLE, Config, is_loopback
from splitvane.errors import UserError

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


def allow_more_open_files() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def free_admin_port(path: Path, config: Config) -> None:
    """See that a hub can have its port. A replica that runs from the same config reads the note, and lets go of it."""
    replace(config.data / HUB_ADDRESS_FILE, config.admin.encode())
    claim(path, "admin", config.admin_address).close()


def is_left_to_hub(config: Config) -> bool:
    note = config.data / HUB_ADDRESS_FILE
    return note.exists() and note.read_text() == config.admin
