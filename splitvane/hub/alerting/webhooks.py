"""Delivers alerts from an outbox in the store: at least once, and in order on each channel."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace

from splitvane.analysis.degradation.alerts import Alert
from splitvane.analysis.report import Notice
from splitvane.clock import DAY
from splitvane.config.monitor import AlertsConfig
from splitvane.hub.alerting import delivery
from splitvane.hub.alerting.delivery import SendFailure
from splitvane.hub.context import Hub
from splitvane.store import alerts
from splitvane.store.alerts import OutboxMessage
from splitvane.waiting import at_most

log = structlog.get_logger()

RESULTS = ("delivered", "failed", "abandoned")
LONGEST_WAIT_SECONDS = 300
GIVE_UP_SECONDS = DAY
_REFUSALS = 5
"""A message that is refused for its content this often is dropped, so that it does not hold up those behind it."""


@dataclass(frozen=True)
class _Setback:
    problem: str
    attempts: int
    retry_at: float


class Channel(NamedTuple):
    variable: str
    address: str


def channels(table: AlertsConfig) -> dict[str, Channel]:
    """By name. Each address has a queue of its own, so that a broken chat does not hold up the pager."""
    named = {"webhook": table.webhook_url_env, "slack": table.slack_url_env, "apprise": table.apprise_url_env}
    return {
        f"{name}_{number}" if number > 1 else name: Channel(variable, address)
        for name, variable in named.items()
        if variable
        for number, address in enumerate(os.environ.get(variable, "").split() or [""], 1)
    }


class Webhooks:
    def __init__(self, hub: Hub, top_finding: Callable[[Alert], Awaitable[str | None]]) -> None:
        self._hub, self._top_finding = hub, top_finding
        self._setbacks: dict[str, _Setback] = {}
        self._usable: dict[str, bool] = {}
        self.queued = asyncio.Event()

    def messages(self, announced: Sequence[Alert]) -> list[OutboxMessage]:
        """Each holds the alert alone. Its finding may quote users, so that is added only as it is sent."""
        return [
            OutboxMessage(channel, msgspec.json.encode(alert).decode(), self._hub.now())
            for alert in announced
            for channel in channels(self._hub.config.alerts)
        ]

    async def notices(self) -> list[Notice]:
        problems = []
        for name, (variable, address) in channels(self._hub.config.alerts).items():
            as_json = name.startswith("webhook")
            if address not in self._usable:
                self._usable[address] = bool(
                    delivery.http_url(address)
                    or (address and await asyncio.to_thread(delivery.apprise_service, address))
                )
            if not self._usable[address] or (as_json and not delivery.http_url(address)):
                kind = "an Apprise" if name.startswith("apprise") else "an HTTP"
                problems.append(f"Alerts cannot be sent: set {variable} to {kind} address, and restart the hub.")
            elif setback := self._setbacks.get(name):
                problems.append(f"Alerts are not reaching the address in {variable}: {setback.problem}.")
        return [Notice("webhook", problem) for problem in problems]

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
        target = channels(hub.config.alerts).get(channel)
        failure = await self._send(message, target.address) if target else SendFailure("it left the config")
        if failure is None:
            self._setbacks.pop(channel, None)
            await hub.store.write(alerts.note_attempt, message, "delivered")
            return 0
        attempts = setback.attempts + 1 if setback else 1
        hopeless = (
            not target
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

    async def _send(self, message: OutboxMessage, address: str) -> SendFailure | None:
        config = self._hub.config
        try:
            alert = msgspec.json.decode(message.body, type=Alert)
        except msgspec.ValidationError:
            # Format 5 of the store queued Slack's own JSON.
            return await delivery.post(address, msgspec.Raw(message.body.encode()), config.http)
        if not alert.resolved_at:
            alert = replace(alert, finding=await self._top_finding(alert))
        content = delivery.content(alert, config.alerts.dashboard_url or config.admin_address.url)
        send = delivery.post if message.channel.startswith("webhook") else delivery.send_text
        return await send(address, content, config.http)
