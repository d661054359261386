"""Shadow traffic: sends a share of the requests that control has answered to each challenger too, unseen.

A shadow starts only after the served reply has ended, and is skipped, never queued, when anything is short.
"""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog
from msgspec.structs import replace
from multidict import CIMultiDictProxy

from splitvane.clock import DAY
from splitvane.config.http import MEGABYTE
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.plan import Experiment, Plan, ShadowLimits
from splitvane.pricing import Prices
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.api import Api
from splitvane.protocols.repeats import can_repeat, reply_only
from splitvane.proxy import headers
from splitvane.proxy.capture import Capture
from splitvane.proxy.connection import UpstreamReply
from splitvane.proxy.memory import BASE_BYTES, MemoryBudget, Reservation
from splitvane.proxy.offload import has_too_many_values
from splitvane.proxy.recorder import Recorder
from splitvane.proxy.reply_parser import UpstreamError
from splitvane.proxy.routing import RoutedRequest, Router
from splitvane.proxy.shadow_spend import SpendLedger
from splitvane.proxy.upstream import Outgoing
from splitvane.records import Exchange, ShadowReply, arms_text
from splitvane.transcript import pack

log = structlog.get_logger()

MAX_BODY_BYTES = 2 * MEGABYTE
"""Parsing a larger body a second time would be felt by other callers."""
TIMEOUT_SECONDS = 600
BUSY_STATUSES = (429, 503, 529)
"""An upstream that answers so has no room for shadows. Such pairs are left out for both arms alike."""
BUSY_PAUSE_SECONDS = 10
WATCH_SECONDS = 0.25
MAX_CPU_SHARE = 0.8
MAX_LAG_SECONDS = 0.5
# An upstream would answer a repeated key with the reply that was served.
_NOT_REPEATED = ("Idempotency-Key", "X-Idempotency-Key")

Send = Callable[[Outgoing], Awaitable[tuple[UpstreamReply, bytes]]]


class _Mirror(NamedTuple):
    """One challenger, with a router under which everybody gets it."""

    experiment: Experiment
    limits: ShadowLimits
    comparison: str
    router: Router


class _Asked(NamedTuple):
    api: Api
    target: str
    headers: CIMultiDictProxy[str]
    body: bytes
    mirrors: list[_Mirror]
    memory: Reservation


@dataclass
class _Use:
    """What one experiment's shadows take of this worker."""

    paused_until: float = 0.0
    running: set[asyncio.Task[None]] = field(default_factory=set)


class Shadows:
    def __init__(self, config: Config, send: Send, budget: MemoryBudget, recorder: Recorder) -> None:
        self._call, self._budget, self._recorder = send, budget, recorder
        self._prices, self._copy_limit = Prices(config.prices), int(config.http.max_copy_mb * MEGABYTE)
        self._spare_bytes = budget.free_bytes // 2
        self.mirrors: list[_Mirror] = []
        self._asked: dict[str, _Asked] = {}
        self._uses = defaultdict[str, _Use](_Use)
        self._spend = SpendLedger(config)
        self._capped: dict[str, int] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._is_loaded = False

    def use(self, plan: Plan) -> None:
        mirrors = []
        for place, experiment in enumerate(plan.experiments):
            for arm in experiment.mirrored if experiment.shadow and not experiment.held else ():
                assert experiment.shadow
                forced = replace(experiment, control=arm.name, traffic=0.0, pins={})
                experiments = (*plan.experiments[:place], forced, *plan.experiments[place + 1 :])
                router = Router(replace(plan, experiments=experiments))
                mirrors.append(_Mirror(experiment, experiment.shadow, experiment.comparison("shadow", arm), router))
        self.mirrors, self._capped = mirrors, plan.capped_shadows
        if mirrors and not self._watcher:
            self._watcher = asyncio.create_task(self._watch_load())

    def note(self, api: Api, target: str, given: CIMultiDictProxy[str], body: bytes, record: Exchange) -> None:
        """Keep a request that is about to be served, if it is to be shadowed. `start` must follow."""
        mirrors = [
            mirror
            for mirror in self.mirrors
            if record.draw < mirror.limits.share
            and record.arms.get(mirror.experiment.name) == mirror.experiment.control
            and record.user_id not in mirror.experiment.pins
        ]
        if not mirrors:
            return
        memory = Reservation(self._budget)
        if len(body) > MAX_BODY_BYTES or self._must_yield() or not memory.try_resize(len(body)):
            self._recorder.count("shadow_yielded", len(mirrors))
        else:
            self._asked[record.id] = _Asked(api, target, given, body, mirrors, memory)

    def start(self, served: Exchange) -> None:
        """The served reply has ended."""
        if not (asked := self._asked.pop(served.id, None)):
            return
        asked.memory.release()
        for mirror in asked.mirrors if served.result != "cancelled" else ():
            name, limits, day = mirror.experiment.name, mirror.limits, int(served.started_at // DAY)
            use = self._uses[name]
            if served.status in BUSY_STATUSES:
                use.paused_until = time.monotonic() + BUSY_PAUSE_SECONDS
            if self._spend.is_spent(name, day, limits) or self._capped.get(name) == day:
                self._recorder.count("shadow_capped")
            elif len(use.running) >= limits.concurrency or time.monotonic() < use.paused_until or self._must_yield():
                self._recorder.count("shadow_yielded")
            else:
                use.running.add(task := asyncio.create_task(self._shadow(asked, mirror, served, use)))
                task.add_done_callback(use.running.discard)

    async def close(self) -> None:
        self.mirrors = []
        tasks = [*self._cancel_calls(), *filter(None, [self._watcher])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._spend.close()

    def _must_yield(self) -> bool:
        return self._is_loaded or self._budget.free_bytes < self._spare_bytes

    def _cancel_calls(self) -> list[asyncio.Task[None]]:
        return [task for use in self._uses.values() for task in use.running if task.cancel()]

    async def _watch_load(self) -> None:
        # This loads the price list, so that the first shadows do not wait for it.
        await self._price(Exchange("", time.time(), model="any", input_tokens=0, output_tokens=0))
        while True:
            began, cpu_began = time.monotonic(), time.thread_time()
            await asyncio.sleep(WATCH_SECONDS)
            passed = time.monotonic() - began
            cpu_share = (time.thread_time() - cpu_began) / passed
            self._is_loaded = cpu_share > MAX_CPU_SHARE or passed > WATCH_SECONDS + MAX_LAG_SECONDS
            if self._budget.waiting and (cancelled := self._cancel_calls()):
                self._recorder.count("shadow_yielded", len(cancelled))

    async def _shadow(self, asked: _Asked, mirror: _Mirror, served: Exchange, use: _Use) -> None:
        memory = Reservation(self._budget)
        try:
            if not memory.try_resize(BASE_BYTES + 2 * len(asked.body)) or await self._spend.is_hub_behind():
                self._recorder.count("shadow_yielded")
            elif not (route := await self._off_loop_if_large(asked, mirror)):
                self._recorder.count("shadow_unsafe")
            else:
                await self._send(asked, mirror, route, served, use, memory)
        except Exception:
            log.exception("shadow_failed")
        finally:
            memory.release()

    async def _off_loop_if_large(self, asked: _Asked, mirror: _Mirror) -> RoutedRequest | None:
        is_large = len(asked.body) > BASE_BYTES
        return await asyncio.to_thread(_route, asked, mirror) if is_large else _route(asked, mirror)

    async def _price(self, record: Exchange) -> float | None:
        """The first call loads the price list, which the event loop cannot wait for."""
        return await asyncio.to_thread(self._prices, record) if record.cost_usd is None else record.cost_usd

    async def _send(
        self, asked: _Asked, mirror: _Mirror, route: RoutedRequest, served: Exchange, use: _Use, memory: Reservation
    ) -> None:
        record, plan = route.record, mirror.router.plan
        outgoing = Outgoing.of(route, plan.upstream, asked.headers, asked.body, asked.body, asked.api)
        outgoing.change_body(route.body or asked.body)  # It goes decompressed, even where the arm leaves it alone.
        # No proxy signed this id, so nothing that is posted under it is recorded.
        outgoing.headers.update({headers.ID: uuid.uuid4().hex, headers.ARM: arms_text(record.arms)})
        if isinstance(asked.api, AgentApi):
            outgoing.headers["X-Splitvane-Shadow"] = "true"
        for name in _NOT_REPEATED:
            outgoing.headers.popall(name, None)
        # Until its own cost is known, a call counts as much as the one that was served.
        expected = await self._price(served) or 0.0
        account = mirror.experiment.name, int(served.started_at // DAY)
        if not await self._spend.reserve(*account, expected, mirror.limits):
            self._recorder.count("shadow_capped")
            return
        capture = Capture(asked.api, record, self._copy_limit, memory, lambda _: None)
        await self._read_reply(outgoing, capture)
        is_large = len(asked.body) > BASE_BYTES or capture.has_large_reply
        keeps_text = served.draw < plan.transcript_share
        reading = (asked, route, capture, keeps_text)
        text = await asyncio.to_thread(_reply_text, *reading) if is_large else _reply_text(*reading)
        if record.status in BUSY_STATUSES:
            use.paused_until = time.monotonic() + BUSY_PAUSE_SECONDS
            self._recorder.count("shadow_yielded")
            await self._spend.settle(*account, -expected)
            return
        usd = await self._price(record)
        record.started_at = served.started_at
        record.shadow = ShadowReply(served.id, mirror.experiment.name, mirror.comparison, text)
        self._recorder.exchange(record)
        await self._spend.settle(*account, 0.0 if usd is None else usd - expected)

    async def _read_reply(self, outgoing: Outgoing, capture: Capture) -> None:
        reply = None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply, piece = await self._call(outgoing)
                capture.begin(reply.status, reply.coding, is_whole=False)
                while piece := piece or await reply.read():
                    capture.passing(piece)
                    piece = b""
            capture.stop("ok")
        except (UpstreamError, UserError, TimeoutError) as error:
            log.warning("shadow_call_failed", problem=str(error), upstream=outgoing.upstream.url)
            capture.stop("upstream_error")
        finally:
            if reply:
                reply.close()


def _route(asked: _Asked, mirror: _Mirror) -> RoutedRequest | None:
    """The request as the challenger would send it. None where that could do more than answer."""
    if has_too_many_values(asked.body):
        return None
    route = mirror.router.route(asked.api, asked.target, asked.headers, asked.body, time.time())
    return route if route.body is not None and can_repeat(asked.api, route.body) else None


def _reply_text(asked: _Asked, route: RoutedRequest, capture: Capture, keeps_text: bool) -> bytes | None:
    """Complete the record, and give the text to store."""
    reading = capture.read_facts()
    if not keeps_text or capture.record.result != "ok":
        return None
    transcript = reading.transcript(asked.api, asked.body, route.changes)
    return pack({"challenger": reply_only(transcript, is_agent=isinstance(asked.api, AgentApi))})
