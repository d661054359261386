"""Delivers alerts to webhooks from an outbox in the store: at least once, and in order on each channel."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import structlog
from yarl import URL

from splitvane.analysis.degradation.alerts import Alert
from splitvane.analysis.report import Notice
from splitvane.clock import DAY
from splitvane.config.root import is_loopback
from splitvane.http_client import client_session
from splitvane.hub.alerting import messages
from splitvane.hub.context import Hub
from splitvane.store import alerts
from splitvane.store.alerts import OutboxMessage
from splitvane.waiting import at_most

log = structlog.get_logger()

FORMS = {"webhook": messages.as_json, "slack": messages.for_slack}
RESULTS = ("delivered", "failed", "abandoned")
TIMEOUT_SECONDS = 10
LONGEST_WAIT_SECONDS = 300
GIVE_UP_SECONDS = DAY
_REFUSALS = 5
"""A message that is refused for its content this often is dropped, so that it does not hold up those behind it."""


@dataclass(frozen=True)
class _Setback:
    problem: str
    attempts: int
    retry_at: float


@dataclass(frozen=True)
class _Failure:
    problem: str
    refused: bool = False
    wait_seconds: float = 0.0


class Webhooks:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._setbacks: dict[str, _Setback] = {}
        self.queued = asyncio.Event()

    def _variables(self) -> dict[str, str]:
        table = self._hub.config.alerts
        named = {"webhook": table.webhook_url_env, "slack": table.slack_url_env}
        return {channel: variable for channel, variable in named.items() if variable}

    def messages(self, news: Sequence[Alert]) -> list[OutboxMessage]:
        config = self._hub.config
        dashboard = config.alerts.dashboard_url or config.admin_address.url
        return [
            OutboxMessage(channel, FORMS[channel](alert, dashboard), self._hub.now())
            for alert in news
            for channel in self._variables()
        ]

    def notices(self) -> Iterator[Notice]:
        for channel, variable in self._variables().items():
            if not _address(variable):
                yield Notice(
                    "webhook", f"Alerts cannot be sent: set {variable} to an HTTP address, and restart the hub."
                )
            elif setback := self._setbacks.get(channel):
                yield Notice("webhook", f"Alerts are not reaching the address in {variable}: {setback.problem}.")

    async def run(self) -> None:
        await self._hub.repeat("webhooks", self._step, retry_seconds=5)

    async def _step(self) -> float:
        self.queued.clear()
        wait_seconds = await self.deliver()
        await at_most(wait_seconds, self.queued.wait())
        return 0

    async def deliver(self) -> float:
        """Try the next message of each channel if it is due, and return the seconds until there is more to do."""
        waiting = await self._hub.store.read(alerts.next_messages)
        return min(await asyncio.gather(*map(self._attempt, waiting)), default=LONGEST_WAIT_SECONDS)

    async def _attempt(self, message: OutboxMessage) -> float:
        hub, channel = self._hub, message.channel
        setback = self._setbacks.get(channel)
        if setback and hub.now() < setback.retry_at:
            return setback.retry_at - hub.now()
        variable = self._variables().get(channel)
        failure = await _post(_address(variable), message.body) if variable else _Failure("it left the config")
        if failure is None:
            self._setbacks.pop(channel, None)
            await hub.store.write(alerts.note_attempt, message, "delivered")
            return 0
        attempts = setback.attempts + 1 if setback else 1
        hopeless = (
            not variable
            or hub.now() > message.created_at + GIVE_UP_SECONDS
            or (failure.refused and attempts >= _REFUSALS)
        )
        wait_seconds = (
            0 if hopeless else min(max(2 ** min(attempts - 1, 10), failure.wait_seconds), LONGEST_WAIT_SECONDS)
        )
        self._setbacks[channel] = _Setback(failure.problem, 0 if hopeless else attempts, hub.now() + wait_seconds)
        log.warning("webhook_abandoned" if hopeless else "webhook_failed", channel=channel, problem=failure.problem)
        await hub.store.write(alerts.note_attempt, message, "abandoned" if hopeless else "failed")
        return wait_seconds


def _address(variable: str) -> URL | None:
    with suppress(ValueError):
        url = URL(os.environ.get(variable, "").strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    return None


async def _post(url: URL | None, body: str) -> _Failure | None:
    """A failure names no more than its kind, since errors quote the address."""
    if url is None:
        return _Failure("its variable holds no HTTP address")
    headers = {"Content-Type": "application/json"}
    try:
        async with (
            client_session(None, TIMEOUT_SECONDS, direct=is_loopback(url.host or "")) as session,
            session.post(url, data=body.encode(), headers=headers, allow_redirects=False) as response,
        ):
            status, asked = response.status, response.headers.get("Retry-After", "")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return _Failure(type(error).__name__)
    if 200 <= status < 300:
        return None
    return _Failure(f"it answered {status}", status in (400, 413, 422), float(asked) if asked.isdecimal() else 0)
