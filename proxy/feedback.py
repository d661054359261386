"""`POST /splitvane/feedback` and `/splitvane/evidence`. A 202 means that all of the request is on disk."""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiohttp import web

from splitvane import callers
from splitvane.config.intake import FeedbackConfig
from splitvane.plan import Plan
from splitvane.protocols.codings import TooLargeError
from splitvane.proxy import observations
from splitvane.proxy.access import Access, RateLimit, client_address
from splitvane.proxy.bodies import read_body
from splitvane.proxy.memory import BASE_BYTES, RESERVATION, OverloadedError
from splitvane.proxy.recorder import NotRecordedError, Recorder

MAX_BYTES = 8 * 2**20
MAX_ITEMS = 10_000
MAX_PUBLIC_BYTES = 128 * 2**10
MAX_PUBLIC_ITEMS = 100
PARSED_TIMES = 8
"""About how much more room a list of feedback takes as objects than as JSON."""
IDLE_SECONDS = 30
RETRY_SECONDS = 5
ITEMS_PER_TURN = 200
"""Streams get their turn on the event loop after this many items of a list."""

R = TypeVar("R")


class _RefusedError(Exception):
    def __init__(self, status: int, message: str, *, retry_seconds: float = 0, **details: object) -> None:
        headers = {"Retry-After": str(math.ceil(retry_seconds))} if retry_seconds else {}
        self.response = web.json_response({"error": message, **details}, status=status, headers=headers)


class Intake:
    def __init__(self, config: FeedbackConfig, access: Access, recorder: Recorder) -> None:
        self._origins, self._access, self._recorder = config.cors_origins, access, recorder
        self._public_limit = RateLimit(config.public_per_second)
        self._trusted_limit = RateLimit(config.trusted_per_second)

    async def feedback(self, request: web.BaseRequest, plan: Plan | None) -> web.Response:
        origin = request.headers.get("Origin", "")
        listed = bool(origin) and (origin in self._origins or "*" in self._origins)
        if request.method == "OPTIONS" and listed:
            response = web.Response(status=204)
            response.headers["Access-Control-Allow-Methods"] = "POST"
            response.headers["Access-Control-Allow-Headers"] = "Content-Type"
            response.headers["Access-Control-Max-Age"] = "7200"
        else:
            response = await self._answer(self._take_feedback(request, plan, listed))
        if listed:
            response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})
        return response

    async def evidence(self, request: web.BaseRequest, plan: Plan | None) -> web.Response:
        return await self._answer(self._take_evidence(request, plan))

    async def _answer(self, taking: Awaitable[int]) -> web.Response:
        try:
            return web.json_response({"accepted": await taking}, status=202)
        except NotRecordedError:
            message = "Nothing was recorded: the journal is full or cannot be written. Send it again later."
            refusal = _RefusedError(503, message, retry_seconds=RETRY_SECONDS).response
        except _RefusedError as error:
            refusal = error.response
        self._recorder.count("feedback_refused")
        return refusal

    async def _take_feedback(self, request: web.BaseRequest, plan: Plan | None, listed: bool) -> int:
        distrust = self._access.distrust(request)
        if distrust and not listed and callers.is_cross_origin(request):
            raise _RefusedError(403, "This page may not send feedback. Add its origin to feedback.cors_origins.")
        if distrust and self._access.has_wrong_key(request):
            raise _RefusedError(*distrust)
        posted = await self._read(request, trusted=not distrust)
        if distrust and not all(map(observations.is_public, _items(posted))):
            raise _RefusedError(
                distrust.status, f"Only thumbs and comments on an id are open to all. {distrust.message}"
            )
        records = await _records(posted, plan, observations.observation)
        await self._recorder.commit(observations=records)
        return len(records)

    async def _take_evidence(self, request: web.BaseRequest, plan: Plan | None) -> int:
        if distrust := self._access.distrust(request):
            raise _RefusedError(*distrust)
        records = await _records(await self._read(request, trusted=True), plan, observations.evidence)
        # Evidence is free text, and with transcripts turned off none is kept.
        if plan and plan.transcript_share:
            await self._recorder.commit(evidence=records)
        return len(records)

    async def _read(self, request: web.BaseRequest, *, trusted: bool) -> object:
        """The posted JSON, within this caller's limits on rate and size."""
        if request.method != "POST":
            refusal = _RefusedError(405, "Send this with POST.")
            refusal.response.headers["Allow"] = "POST"
            raise refusal
        limit, caller = (self._trusted_limit, "") if trusted else (self._public_limit, client_address(request))
        most_bytes, most_items = (MAX_BYTES, MAX_ITEMS) if trusted else (MAX_PUBLIC_BYTES, MAX_PUBLIC_ITEMS)
        if wait_seconds := limit.wait_seconds(caller):
            raise _RefusedError(429, "This is more feedback than the rate limit allows.", retry_seconds=wait_seconds)
        limit.spend(caller, 1)
        try:
            _, body = await read_body(request, request[RESERVATION], most_bytes, IDLE_SECONDS)
            await request[RESERVATION].resize(BASE_BYTES + PARSED_TIMES * len(body or b""))
            posted = json.loads(body or b"")
        except OverloadedError:
            message = "Nothing was recorded: this worker has no memory free. Send it again."
            raise _RefusedError(503, message, retry_seconds=RETRY_SECONDS) from None
        except TooLargeError:
            raise _RefusedError(
                413, f"The body is larger than {most_bytes // 1024:,} KB. Send less at a time."
            ) from None
        except TimeoutError:
            raise _RefusedError(408, "The body stopped arriving. Send it again.") from None
        except RecursionError:
            raise _RefusedError(400, "The body is nested too deeply. Send an object, or a list of them.") from None
        except ValueError as error:
            raise _RefusedError(400, f"The body is not JSON: {error}. Send an object, or a list of them.") from None
        if (items := len(_items(posted))) > most_items:
            raise _RefusedError(413, f"The list is longer than {most_items:,} items. Send it in parts.")
        limit.spend(caller, max(0, items - 1))
        return posted


def _items(posted: object) -> list[object]:
    return posted if isinstance(posted, list) else [posted]


async def _records(posted: object, plan: Plan | None, make: Callable[[object, Plan, float], R]) -> list[R]:
    if not plan:
        raise _RefusedError(503, "This proxy has no plan from the hub yet. Try again.", retry_seconds=RETRY_SECONDS)
    records, now = [], time.time()
    for index, item in enumerate(_items(posted)):
        try:
            records.append(make(item, plan, now))
        except observations.FieldError as error:
            if not isinstance(posted, list):
                raise _RefusedError(400, str(error), field=error.field) from None
            message = f"Item {index}: {error} Nothing in the list was recorded."
            raise _RefusedError(400, message, field=error.field, index=index) from None
        if index % ITEMS_PER_TURN == ITEMS_PER_TURN - 1:
            await asyncio.sleep(0)
    return records
