"""What a test needs from the machine: programs, outside data, ports and patience."""

import asyncio
import gzip
import inspect
import itertools
import json
import os
import random
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest


def program(*names):
    """The path of the first of these that is installed."""
    for name in names:
        if found := shutil.which(name):
            return found
    pytest.skip(f"{names[0]} is not installed")


def data_file(name):
    folder = os.environ.get("SPLITVANE_TEST_DATA")
    if not folder:
        pytest.skip("SPLITVANE_TEST_DATA does not name the folder of outside test data")
    return Path(folder) / name


def data_rows(name):
    with gzip.open(data_file(name)) as lines:
        return [json.loads(line) for line in lines]


def _own_ports():
    """Below those that the system hands out, and apart from each other test process's."""
    first = 10_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 20)
    return itertools.cycle(random.sample(range(first, first + 1000), 1000))


_PORTS = _own_ports()


def free_port():
    """A port that nothing else takes before it is used."""
    for port in itertools.islice(_PORTS, 1000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("No port is free.")


async def eventually(check, seconds=30):
    """The first true result of `check`, which may be async."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        await asyncio.sleep(0.05)
