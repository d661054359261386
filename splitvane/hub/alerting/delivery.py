"""Sends one alert to one address: as JSON to a webhook, or as text through Apprise to a chat, a pager or e-mail."""

import asyncio
import html
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from splitvane.analysis.degradation.alerts import Alert
from splitvane.config.http import HttpConfig
from splitvane.config.root import is_loopback
from splitvane.http_client import client_session
from splitvane.scorers.masking import Masker

if TYPE_CHECKING:
    from apprise import NotifyBase

TIMEOUT_SECONDS = 10
_MOST_REPLY_BYTES = 4096
_MENTION = re.compile(r"<(?=at\b|users/)|@(?=everyone|here|all|channel)", re.IGNORECASE)
"""Some chats read these even in plain text, and would notify a whole team."""
_FREE_TEXT = ("summary", "finding", "plan_changes", "segments")


@dataclass(frozen=True)
class SendFailure:
    problem: str
    """No more than its kind, since errors quote the address, which is a secret."""
    refused: bool = False
    """The receiver turned down this content, so that another message may still pass."""
    wait_seconds: float = 0.0


def content(alert: Alert, dashboard: str) -> dict[str, Any]:
    """What a webhook is sent, masked."""
    fields: dict[str, Any] = msgspec.to_builtins(alert)
    segments = [drop["segment"] for drop in fields["drops"]]
    masked: dict[str, Any] = Masker()({name: fields[name] for name in _FREE_TEXT} | {"drops": segments})
    drops = [drop | {"segment": segment} for drop, segment in zip(fields["drops"], masked["drops"], strict=True)]
    why = f"{dashboard}/explain?{urlencode({'alert': alert.id})}"
    return {
        "status": "resolved" if alert.resolved_at else "firing",
        **fields,
        **masked,
        "drops": drops,
        "url": f"{dashboard}/experiments/{alert.experiment}" if alert.experiment else f"{dashboard}/health",
        "example_urls": [f"{dashboard}/answers/{exchange_id}" for exchange_id in alert.examples],
        "explain_url": why if alert.drops else None,
    }


def as_text(message: dict[str, Any]) -> tuple[str, str]:
    """The title and body of `content`, for people."""
    firing, resolution = message["status"] == "firing", message["resolution"]
    status = (
        ("Updated" if message["update"] else "Firing") if firing else "Resolved" + f" ({resolution})" * bool(resolution)
    )
    lines = [message["summary"], message["finding"], f"Dashboard: {message['url']}"]
    if firing and message["explain_url"]:
        lines.append(f"What changed, and all bad answers: {message['explain_url']}")
        lines += (f"Bad answer {number}: {url}" for number, url in enumerate(message["example_urls"], 1))
    return f"{status}: {message['name'].replace('_', ' ')}", _MENTION.sub(
        "\\g<0>\u200b", "\n".join(filter(None, lines))
    )


def http_url(address: str) -> URL | None:
    with suppress(ValueError):
        if (url := URL(address)).scheme in ("http", "https") and url.host:
            return url
    return None


def apprise_service(address: str) -> "NotifyBase | None":
    """None where Apprise does not know the address. It is imported here, as loading its services takes a second."""
    import apprise

    # Its messages may quote the address.
    logging.getLogger("apprise").disabled = True
    return apprise.Apprise.instantiate(address, asset=apprise.AppriseAsset(http_redirects=False, app_id="splitvane"))


async def send_text(address: str, message: dict[str, Any], http: HttpConfig) -> SendFailure | None:
    if service := await asyncio.to_thread(apprise_service, address):
        return await asyncio.to_thread(_notify, service, message)
    # Any other address is taken for a Slack-compatible webhook, such as Mattermost's, in which &, < and > are markup.
    return await post(address, {"text": html.escape(". ".join(as_text(message)), quote=False), "mrkdwn": False}, http)


def _notify(service: "NotifyBase", message: dict[str, Any]) -> SendFailure | None:
    import apprise
    from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

    if isinstance(service, NotifyPagerDuty):
        # One incident for each alert, which its resolution closes.
        service.action, service.dedup = PagerDutyAction.MAP, message["id"]
    service.overflow_mode = apprise.OverflowMode.TRUNCATE
    title, body = as_text(message)
    kind = apprise.NotifyType.FAILURE if message["status"] == "firing" else apprise.NotifyType.SUCCESS
    sent = apprise.Apprise(service).notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT)
    return None if sent else SendFailure(f"{service.service_name} refused it, or could not be reached")


async def post(address: str, body: object, http: HttpConfig) -> SendFailure | None:
    if (url := http_url(address)) is None:
        return SendFailure("its variable holds no address that splitvane can send to")
    headers = {"Content-Type": "application/json"}
    try:
        async with (
            client_session(http, TIMEOUT_SECONDS, direct=is_loopback(url.host or "")) as session,
            session.post(url, data=msgspec.json.encode(body), headers=headers, allow_redirects=False) as response,
        ):
            status, asked, reply = response.status, response.headers.get("Retry-After", ""), b""
            async for chunk in response.content.iter_any():
                if len(reply := reply + chunk) > _MOST_REPLY_BYTES:
                    break
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return SendFailure(type(error).__name__)
    if not 200 <= status < 300:
        return SendFailure(f"it answered {status}", status in (400, 413, 422), float(asked) if asked.isdecimal() else 0)
    return SendFailure(f"it answered {status} with an error in the body") if _holds_error(reply) else None


def _holds_error(reply: bytes) -> bool:
    """Feishu, DingTalk, WeCom and Slack's API refuse a message with status 200, and say so in the body."""
    try:
        fields = msgspec.json.decode(reply, type=dict[str, Any])
    except msgspec.DecodeError:
        return False
    codes = (str(fields.get(name, 0)).removeprefix("-") for name in ("code", "errcode", "StatusCode"))
    failed = any(code.isdecimal() and int(code) and not 200 <= int(code) < 300 for code in codes)
    return failed or fields.get("ok") is False or fields.get("success") is False
