"""`splitvane serve` as a subprocess, and a Redis server for it to use."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil
from redis.asyncio import Redis

from tests.support.needs import eventually, free_port, program

TONE = """
[experiments.tone.arms.current]
[experiments.tone.arms.candidate]
append = "Be brief."
"""


@dataclass
class Served:
    """One config and the process that serves it. `listen` and `admin` are URLs."""

    config_path: Path
    listen: str
    admin: str
    arguments: tuple = ()
    env: dict = field(default_factory=dict)
    http: aiohttp.ClientSession = None
    process: subprocess.Popen = None

    @property
    def data(self):
        return self.config_path.parent / "data"

    @property
    def log_path(self):
        return self.config_path.with_name(f"serve-{'-'.join(self.arguments)}.log")

    @property
    def log(self):
        return self.log_path.read_text()

    def launch(self):
        command = [sys.executable, "-m", "splitvane", "serve", "-c", str(self.config_path), *self.arguments]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | self.env
            )

    async def start(self):
        self.launch()
        await self.ready()

    async def ready(self):
        async def answers():
            assert self.process.poll() is None, self.log
            with suppress(aiohttp.ClientError):
                async with self.http.get(f"{self.admin}/-/ready") as response:
                    return response.ok

        await eventually(answers, 90)

    async def ended(self):
        """The exit status."""
        try:
            return await asyncio.to_thread(self.process.wait, 90)
        except subprocess.TimeoutExpired as error:
            error.add_note(f"Its children: {[child.cmdline() for child in self.children()]}\nIts log:\n{self.log}")
            raise

    async def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return await self.ended()

    def children(self, kind=""):
        """Its live `hub` or `worker` processes, or all."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE and (not kind or kind in child.cmdline()):
                    found.append(child)
        return found

    async def chat(self, user, text="Hello", *, headers=None, **fields):
        """The response to one chat request, already read."""
        body = {"model": "m", "messages": [{"role": "user", "content": text}], **fields}
        headers = {"X-Splitvane-User": user} | (headers or {})
        async with self.http.post(f"{self.listen}/v1/chat/completions", json=body, headers=headers) as response:
            await response.read()
            return response

    async def feedback(self, body, headers=None):
        """The status and the JSON of the answer."""
        async with self.http.post(f"{self.listen}/splitvane/feedback", json=body, headers=headers) as response:
            return response.status, await response.json()

    async def api(self, path, body=None):
        """The JSON that the admin port answers, or None for an error. With a body it is a POST."""
        async with self.http.request("GET" if body is None else "POST", self.admin + path, json=body) as response:
            return await response.json() if response.ok else None

    async def status(self):
        async with self.http.get(f"{self.listen}/splitvane/status") as response:
            return await response.json()

    async def metrics(self):
        async with self.http.get(f"{self.admin}/metrics") as response:
            return await response.text()

    async def drained(self, seconds=60, settle_seconds=0.4):
        """Wait until the hub has stored every exchange that has ended, and all feedback."""

        async def is_empty():
            return not (await self.status())["waiting_batches"]

        await asyncio.sleep(settle_seconds)
        await eventually(is_empty, seconds)


@asynccontextmanager
async def serving(folder, upstream, text=TONE, *arguments, start=True, env=None, **settings):
    """Serve `text`, under top-level `settings` and free ports, from `folder`. It is killed on leaving."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"listen": f"127.0.0.1:{free_port()}", "admin": f"127.0.0.1:{free_port()}"} | settings
    top = "".join(f"{key} = {json.dumps(value)}\n" for key, value in {"upstream": upstream, **settings}.items())
    path = folder / "splitvane.toml"
    path.write_text(top + text)
    urls = (f"http://127.0.0.1:{settings[key].rpartition(':')[2]}" for key in ("listen", "admin"))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        served = Served(path, *urls, arguments, env or {}, http)
        try:
            if start:
                await served.start()
            yield served
        finally:
            if served.process:
                await served.stop(signal.SIGKILL)


@dataclass
class RedisServer:
    """It keeps nothing on disk, so a restart empties it."""

    port: int
    command: list
    process: subprocess.Popen = None

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    async def start(self, *options):
        async def listens():
            with suppress(OSError):
                (await asyncio.open_connection("127.0.0.1", self.port))[1].close()
                return True

        self.process = subprocess.Popen([*self.command, *options], stdout=subprocess.DEVNULL)
        await eventually(listens)

    def kill(self):
        self.process.kill()
        self.process.wait()

    async def call(self, *command):
        async with Redis.from_url(self.url) as client:
            return await client.execute_command(*command)


@asynccontextmanager
async def redis_server(folder, *options, tls=False):
    """`SPLITVANE_TEST_REDIS` may name another server program, such as Valkey's."""
    port = free_port()
    ports = ["--port", "0", "--tls-port", str(port)] if tls else ["--port", str(port)]
    executable = os.environ.get("SPLITVANE_TEST_REDIS") or program("redis-server", "valkey-server")
    server = RedisServer(port, [executable, "--bind", "127.0.0.1", *ports, "--dir", folder, "--save", "", *options])
    try:
        await server.start()
        yield server
    finally:
        server.kill()
