"""Sends one arm's probe requests straight to its upstream, so that no proxy records them."""

import asyncio
import os
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from splitvane.analysis.probes.results import Unknown
from splitvane.errors import UserError
from splitvane.plan import Arm, Upstream
from splitvane.probes.cases import Case
from splitvane.probes.requests import RequestWriter, with_new_task
from splitvane.protocols.outbound import authorize, url_for
from splitvane.protocols.reading import ReplyReader
from splitvane.protocols.request import Request, can_act
from splitvane.protocols.signing import Signer, is_bedrock
from splitvane.protocols.values import decode, table, text
from splitvane.records import Billing, Exchange
from splitvane.scorers.masking import mask
from splitvane.transcript import ToolCall, Transcript

TRIES = 3
BACKOFF_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30
GIVE_UP_AFTER = 10
"""Failed calls in a row. The arm's other calls are then not made."""
FAULTS_OF_THE_CASE = (400, 413, 422)
"""Once the upstream has answered something, these say nothing about whether it will answer the next case."""


class ProbeReply(NamedTuple):
    transcript: Transcript
    calls: tuple[ToolCall, ...]
    """Those that this reply asks for, or that an agent ran for it."""
    seconds: float
    record: Exchange | None = None
    """Its usage and length, as the proxy would record them."""


class _Failure(NamedTuple):
    problem: str
    retry: bool = False
    wait_seconds: float = 0.0
    status: int | None = None


class Caller:
    def __init__(
        self, session: aiohttp.ClientSession, writer: RequestWriter, upstream: Upstream, experiment: str, arm: Arm
    ) -> None:
        self._session, self._writer, self._arm = session, writer, arm
        upstream = arm.change.upstream or upstream
        self.upstream = replace(upstream, api_key_env=upstream.api_key_env or writer.settings.api_key_env)
        self._headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": "splitvane-probe"})
        self._headers.update(writer.settings.headers)
        self._headers.update(arm.change.headers)
        if experiment:
            # An agent may choose its own behaviour by this header, as it can behind the proxy.
            self._headers["X-Splitvane-Arm"] = f"{experiment}={arm.name}"
        # A missing key is raised here, before any call is paid for.
        authorize(self._headers.copy(), self.upstream, None)
        self._signer = Signer()
        self._answered, self._failed = False, list[Unknown]()

    async def ask(self, case: Case) -> ProbeReply | Unknown:
        if len(self._failed) >= GIVE_UP_AFTER:
            return self._failed[-1]
        request, tried = self._writer.request(case), 1
        data = request.apply([self._arm.change])
        while isinstance(outcome := await self._post(request, with_new_task(request.api, data)), _Failure):
            if tried == TRIES or not outcome.retry:
                if not (self._answered and outcome.status in FAULTS_OF_THE_CASE):
                    self._failed.append(Unknown(outcome.problem))
                return Unknown(outcome.problem)
            await asyncio.sleep(max(outcome.wait_seconds, BACKOFF_SECONDS * tried))
            tried += 1
        self._answered, self._failed = True, []
        return outcome

    async def _post(self, request: Request, data: bytes) -> ProbeReply | _Failure:
        api = request.api
        reading, repeatable, started = ReplyReader(api.reply()), not can_act(api, data), time.monotonic()
        headers = CIMultiDict(api.client_headers)
        headers.update(self._headers)
        # An agent may count on having an id. No proxy signed this one, so nothing posted under it is recorded.
        headers["X-Splitvane-Id"] = uuid.uuid4().hex
        authorize(headers, self.upstream, api)
        url = URL(url_for(self.upstream, request.target), encoded=True)
        if not self.upstream.api_key_env and (api.signed or is_bedrock(self.upstream.url)):
            try:
                await self._signer.sign("POST", str(url), headers, data)
            except UserError as error:
                return _Failure(str(error))
        try:
            async with self._session.post(url, data=data, headers=headers, allow_redirects=False) as response:
                if response.status >= 300:
                    return await self._refusal(response, repeatable)
                async for chunk in response.content.iter_any():
                    reading.feed(chunk)
                    if reading.cut:
                        return _Failure("The reply is too large to read.")
        except aiohttp.ClientConnectorError as error:
            return _Failure(
                f"Cannot connect to {error.host}:{error.port} ({type(error.os_error).__name__}).", retry=True
            )
        except TimeoutError:
            return _Failure(f"No whole reply came in {self._writer.settings.timeout_seconds:g} s.")
        except aiohttp.ClientError:
            return _Failure("The connection broke.", retry=repeatable)
        seconds, reply = time.monotonic() - started, reading.reply
        reading.end()
        if not reply.ok or reply.waiting:
            return _Failure(f"The reply is an error, or not a whole {api.name} reply.", retry=repeatable)
        record = Exchange("", time.time(), model=request.model, latency_seconds=seconds)
        record.billing = Billing(self.upstream.url, terms=api.price_terms(request.body))
        reply.fill(record)
        return ProbeReply(reading.transcript(api, data), (*reply.calls_run, *reply.tool_calls()), seconds, record)

    async def _refusal(self, response: aiohttp.ClientResponse, repeatable: bool) -> _Failure:
        refusal = table(decode(await response.content.read(8192)))
        error = refusal.get("error", refusal)
        message = text(table(error).get("message") or error)
        if key := os.environ.get(self.upstream.api_key_env or "", "").strip():
            message = message.replace(key, "[secret]")
        problem = f"The upstream answered {response.status}" + (f": {mask(message)[:200]}" if message else ".")
        if response.status in (401, 403) and not key and "Authorization" not in response.request_info.headers:
            problem += " No key was sent: name its variable in probes.api_key_env, or with --api-key-env."
        wait_seconds = 0.0
        with suppress(ValueError):
            wait_seconds = min(int(response.headers.get("Retry-After", "")), LONGEST_WAIT_SECONDS)
        transient = response.status == 429 or (repeatable and response.status >= 500)
        return _Failure(problem, transient, wait_seconds, response.status)
