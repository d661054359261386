"""Opens the ports that the config names."""

import errno
import socket
import time
from pathlib import Path

from splitvane.config.http import LISTEN_BACKLOG
from splitvane.config.root import Address
from splitvane.errors import UserError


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
