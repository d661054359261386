"""What is checked and claimed before anything starts, so that a mistake is one clear message."""

import errno
import resource
import socket
import time
from contextlib import suppress
from pathlib import Path

from splitvane.bus.folder import replace
from splitvane.config import secrets
from splitvane.config.http import LISTEN_BACKLOG
from splitvane.config.keys import require_keys
from splitvane.config.root import API_KEY_VARIABLE, Address, Config, is_loopback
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


def claim(path: Path, key: str, address: Address, patience_seconds: float = 1.5) -> socket.socket:
    """A listening socket. It waits a moment for a taken port, which the children of a killed run may still hold."""
    deadline = time.monotonic() + patience_seconds
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    while True:
        try:
            return socket.create_server(
                address,
                family=family,
                backlog=LISTEN_BACKLOG,
                dualstack_ipv6=address.host == "::" and socket.has_dualstack_ipv6(),
            )
        except OSError as error:
            where = f'{path}: {key} is "{address.host}:{address.port}"'
            if error.errno != errno.EADDRINUSE:
                cause = (error.strerror or str(error)).partition(" (while")[0]
                raise UserError(f"{where}, which cannot be used: {cause}. Set it to one of this machine's.") from None
            if time.monotonic() >= deadline:
                raise UserError(
                    f"{where}, but that port is already in use, perhaps by another splitvane. "
                    f"Stop that program, or give {key} another port."
                ) from None
            time.sleep(0.05)


def free_admin_port(path: Path, config: Config) -> None:
    """See that a hub can have its port. A replica that runs from the same config reads the note, and lets go of it."""
    replace(config.data / HUB_ADDRESS_FILE, config.admin.encode())
    claim(path, "admin", config.admin_address).close()


def is_left_to_hub(config: Config) -> bool:
    note = config.data / HUB_ADDRESS_FILE
    return note.exists() and note.read_text() == config.admin
