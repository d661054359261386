"""What a test needs from the machine: programs, outside data, ports and patience."""

import asyncio
import gzip
import inspect
import json
import os
import shutil
import socket
import time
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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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
