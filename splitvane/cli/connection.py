"""How commands reach the admin API: through the running hub or, to read with none running, on the store itself."""

import getpass
import os
import tempfile
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import click
import msgspec

from splitvane.config.loading import load, read_toml, validate
from splitvane.config.root import ADMIN_TOKEN_VARIABLE, Config
from splitvane.errors import UserError

TIMEOUT_SECONDS = 3600


class NoHubError(UserError):
    pass


def ask(
    config_path: Path, path: str, *, query: Mapping[str, object] | None = None, body: object = None, reads: bool = False
) -> Any:
    """The JSON that the API answers. With a `body` it is a POST. One that only `reads` works with no hub running."""
    return msgspec.json.decode(fetch(config_path, path, query=query, body=body, reads=reads))


def fetch(
    config_path: Path, path: str, *, query: Mapping[str, object] | None = None, body: object = None, reads: bool = False
) -> bytes:
    if given := {key: value for key, value in (query or {}).items() if value is not None}:
        path += "?" + urlencode(given, doseq=True)
    data = None if body is None else msgspec.json.encode(body)
    try:
        status, content = _from_hub(_addresses(config_path), path, data)
    except NoHubError:
        if not reads:
            raise
        status, content = _from_store(load(config_path), path, data)
    if status >= 400:
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            raise UserError(msgspec.json.decode(content)["error"])
        raise UserError(f"The admin address answered {status}. Check that it is splitvane's, and read the hub's log.")
    return content


def _addresses(config_path: Path) -> Config:
    """Just enough of the config to find the hub, so that a fault elsewhere in it cannot stand in a rollback's way."""
    try:
        tables = read_toml(config_path)
    except UserError:
        if not config_path.is_file():
            raise
        tables = {}
        for line in config_path.read_text(encoding="utf-8-sig", errors="replace").partition("\n[")[0].splitlines():
            with suppress(msgspec.DecodeError):
                tables |= msgspec.toml.decode(line)
        if "admin" not in tables and "admin" in config_path.read_text(errors="replace").partition("\n[")[0]:
            raise
    kept: dict[str, Any] = {key: tables[key] for key in ("listen", "admin", "data") if key in tables}
    return validate(Config, {"upstream": "http://unused", **kept}, config_path)


def _from_hub(config: Config, path: str, data: bytes | None) -> tuple[int, bytes]:
    headers = {"Content-Type": "application/json"}
    with suppress(KeyError, OSError):
        headers["X-Splitvane-Actor"] = f"cli:{getpass.getuser()}".encode("ascii", "replace").decode()
    if token := os.environ.get(ADMIN_TOKEN_VARIABLE):
        headers["Authorization"] = f"Bearer {token}"
    request = urllib.request.Request(config.admin_address.url + path, data, headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
    except urllib.error.URLError:
        raise NoHubError(f"No hub answers at {config.admin}, and this needs one. Start `splitvane serve`.") from None
    except OSError as error:
        raise UserError(f"The hub at {config.admin} broke off: {error}. Read its log, and try again.") from None


def _from_store(config: Config, path: str, data: bytes | None) -> tuple[int, bytes]:
    import asyncio
    import logging

    import aiohttp
    from aiohttp import web

    from splitvane import logs
    from splitvane.hub.service import open_service

    async def call(socket: str) -> tuple[int, bytes]:
        async with open_service(config, read_only=True) as service:
            click.echo("No hub is running, so this is read from the store.", err=True)
            await service.look()
            runner = web.AppRunner(service.application(guarded=False))
            await runner.setup()
            try:
                await web.UnixSite(runner, socket).start()
                timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS)
                async with (
                    aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket), timeout=timeout) as session,
                    session.request("GET" if data is None else "POST", f"http://hub{path}", data=data) as response,
                ):
                    return response.status, await response.read()
            finally:
                await runner.cleanup()

    logs.configure(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(call(f"{folder}/hub"))
