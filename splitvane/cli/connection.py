"""How commands reach the admin API: through the running hub or, to read with none running, on the store itself."""

import getpass
import http.client
import io
import re
import shutil
import time
import tomllib
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode, urlsplit

import msgspec

from splitvane.clock import HOUR
from splitvane.config.loading import load, read_toml, validate
from splitvane.config.root import ADMIN_TOKEN_VARIABLE, HOME_HEADER, Config
from splitvane.config.secrets import secret_in
from splitvane.errors import UserError

TIMEOUT_SECONDS = HOUR
PATIENCE_SECONDS = 10
"""How long a hub that has opened the store may take to listen."""
Query = Mapping[str, object] | None


class NoHubError(UserError):
    """Nothing is at the admin address, or another project's hub is."""


def ask(config_path: Path, path: str, *, query: Query = None, body: object = None, reads: bool = False) -> Any:
    """The JSON that the API answers. With a `body` it is a POST. One that only `reads` works with no hub running."""
    return msgspec.json.decode(fetch(config_path, path, query=query, body=body, reads=reads))


def fetch(config_path: Path, path: str, *, query: Query = None, body: object = None, reads: bool = False) -> bytes:
    output = io.BytesIO()
    download(config_path, path, output, query=query, body=body, reads=reads)
    return output.getvalue()


def download(
    config_path: Path, path: str, output: IO[bytes], *, query: Query = None, body: object = None, reads: bool = True
) -> http.client.HTTPMessage:
    """Write the API's answer to `output`, and return its headers."""
    if given := {key: value for key, value in (query or {}).items() if value is not None}:
        path += "?" + urlencode(given, doseq=True)
    hub, deadline = _hub_config(config_path), time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return _call(hub.admin_address.url, hub.home, path, body, output, secret_in(ADMIN_TOKEN_VARIABLE))
        except NoHubError:
            if not reads:
                raise
        # Only now, as they load the whole hub.
        from splitvane.cli.offline import stand_in
        from splitvane.store.database import StoreBusyError

        try:
            with stand_in(load(config_path)) as (url, token):
                return _call(url, hub.home, path, body, output, token)
        except StoreBusyError:
            if time.monotonic() > deadline:
                raise UserError(
                    f"The store in {hub.data} is open in another process, and no hub of this project answers at "
                    f"{hub.admin}. If one is running, set `admin` to the address that it started with."
                ) from None
        time.sleep(0.2)


def _hub_config(config_path: Path) -> Config:
    """Just enough of the config to find the hub, so that a fault elsewhere in it cannot stand in a rollback's way."""
    try:
        tables = read_toml(config_path)
    except UserError as error:
        try:
            top = re.split(r"(?m)^\s*\[", config_path.read_text(encoding="utf-8-sig"), maxsplit=1)[0]
            tables = tomllib.loads("\n".join(re.findall(r"(?m)^\s*(?:listen|admin|data)\b.*", top)))
        except (OSError, ValueError):
            raise error from None
    kept: dict[str, Any] = {key: tables[key] for key in ("listen", "admin", "data") if key in tables}
    return validate(Config, {"upstream": "http://unused", **kept}, config_path)


def _call(url: str, home: str, path: str, body: object, output: IO[bytes], token: str) -> http.client.HTTPMessage:
    address, headers = urlsplit(url).netloc, {"Content-Type": "application/json", HOME_HEADER: home}
    with suppress(KeyError, OSError):
        headers["X-Splitvane-Actor"] = f"cli:{getpass.getuser()}".encode("ascii", "replace").decode()
    if token:
        headers["Authorization"] = f"Bearer {token}"
    with closing(http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)) as connection:
        try:
            connection.connect()
        except OSError:
            raise NoHubError(f"No hub is running at {address}, and this needs one. Start `splitvane serve`.") from None
        try:
            content = None if body is None else msgspec.json.encode(body)
            connection.request("POST" if content else "GET", path, content, headers)
            response = connection.getresponse()
            if response.status >= 400:
                kind = NoHubError if response.status == http.client.MISDIRECTED_REQUEST else UserError
                raise kind(_refusal(address, response))
            shutil.copyfileobj(response, output)
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)
        except (ConnectionError, TimeoutError, http.client.HTTPException) as error:
            raise UserError(f"The hub at {address} broke off ({error!r}). Read its log, and try again.") from None
        return response.headers


def _refusal(address: str, response: http.client.HTTPResponse) -> str:
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        return str(msgspec.json.decode(response.read())["error"])
    return f"{address} answered {response.status}. Check that it is splitvane's admin address, and read the hub's log."
