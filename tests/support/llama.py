"""A real llama.cpp server with a very small model. It tests the wire, and is too small to judge well."""

import os
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import pytest

from tests.support.needs import eventually, free_port


@dataclass
class LlamaServer:
    port: int
    command: list
    process: subprocess.Popen = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    async def start(self):
        async def is_healthy():
            assert self.process.poll() is None
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"{self.url}/health") as response:
                    return response.ok

        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        await eventually(is_healthy, 120)

    def kill(self):
        self.process.kill()
        self.process.wait()


@asynccontextmanager
async def llama_server(context_tokens=2048):
    """It serves the model `smol`, one request at a time."""
    if not (folder := os.environ.get("SPLITVANE_TEST_LLAMA")):
        pytest.skip("SPLITVANE_TEST_LLAMA does not name a folder made by .ci/install-llama")
    port = free_port()
    options = (
        f"--alias smol --host 127.0.0.1 --port {port} --offline --no-ui -t 1 -c {context_tokens} -np 1 --cache-ram 0"
    )
    server = LlamaServer(
        port, [Path(folder, "env/bin/llama-server"), "-m", Path(folder, "smol.gguf"), *options.split()]
    )
    try:
        await server.start()
        yield server
    finally:
        server.kill()
