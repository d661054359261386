"""Decides what becomes of one model or agent request under a plan: who is calling, their arms, and what is sent."""

from collections.abc import Sequence

import msgspec
import structlog
from multidict import CIMultiDictProxy, istr

from splitvane.plan import Change, Experiment, Plan, Upstream
from splitvane.protocols import trace_context
from splitvane.protocols.api import Api, ModelApi
from splitvane.protocols.identity import named, user_named
from splitvane.protocols.reply import CACHE_WARMING
from splitvane.protocols.request import Request, is_model_call
from splitvane.protocols.values import UNREADABLE, identifier
from splitvane.proxy import assignment, ids
from splitvane.proxy import headers as names
from splitvane.proxy.assignment import assign
from splitvane.proxy.matching import Matcher
from splitvane.records import ADOPTED, Billing, Exchange

log = structlog.get_logger()

WHOLE_BYTES = 2048
_TRACEPARENT, _BAGGAGE = istr("traceparent"), istr("baggage")


def _baggage(headers: CIMultiDictProxy[str]) -> dict[str, str]:
    return trace_context.baggage(headers.getall(_BAGGAGE, ()))


class RoutedRequest(msgspec.Struct):
    record: Exchange
    """All that is known of the exchange before it is sent."""
    target: str
    """The path and query to send it to."""
    changes: Sequence[Change] = ()
    body: bytes | None = None
    """What to send. None where the request could not be read."""
    event: str | None = None
    """Why it is in no comparison, where that is one of `records.EVENTS`."""
    recorded: bool = True
    """False for a call that asks no model for an answer, and so is no exchange."""
    request: Request | None = None
    """As the caller sent it, where its transcript is to be split into messages."""


class Router:
    """It changes nothing of its own, so any thread may use it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._matchers = [Matcher(each, plan.experiments[:place]) for place, each in enumerate(plan.experiments)]
        places = (place.partition(":") for place in plan.user_from)
        self._user_places = [(kind, istr(name), name.split(".")) for kind, _, name in places]

    def route(
        self, api: Api, target: str, headers: CIMultiDictProxy[str], body: bytes | None, now: float
    ) -> RoutedRequest:
        record = Exchange("", now, protocol=api.name)
        if task := headers.get(names.TASK):
            record.task = named(task)
        if segment := headers.get(names.SEGMENT):
            record.segment = identifier(segment)
        if release := headers.get(names.RELEASE):
            record.release = identifier(release)
        if traceparent := headers.get(_TRACEPARENT):
            record.trace_id, record.span_id = trace_context.trace_ids(traceparent)
        try:
            request = Request(api, body or b"", target)
            # An agent's own API has no list of messages, and a short request costs less to store than to split.
            as_sent = request.copy() if len(body or b"") > WHOLE_BYTES and isinstance(api, ModelApi) else None
            own_user, own_task = api.caller(body or b"")
            record.user_id = self._user(headers, request, None if own_user is None else user_named(own_user))
            if own_task is not None:
                record.task = record.task or named(own_task)
            if not record.task and _BAGGAGE in headers:
                record.task = next(filter(None, map(named, map(_baggage(headers).get, trace_context.TASK_KEYS))), None)
            record.model = request.model
            route = self._serve(request, record, self._eligible(request, headers, record))
            route.request = as_sent
        except Exception as error:  # Whatever the fault, the request itself can still go as it came.
            if not isinstance(error, UNREADABLE):
                log.exception("routing_failed")
            record.user_id = record.user_id or self._user(headers, None, None)
            record.billing = Billing(self.plan.upstream.url)
            recorded = is_model_call(api, body or b"", target)
            route = RoutedRequest(record, target, event="unparsed" if recorded else None, recorded=recorded)
        record.draw = assignment.draw(record.user_id, record.task)
        record.id = ids.mint(self.plan.secret, now, asks=record.draw < self.plan.ask_share)
        return route

    def poll(self, api: Api, target: str, now: float) -> RoutedRequest:
        return RoutedRequest(Exchange(ids.mint(self.plan.secret, now), now, protocol=api.name, is_poll=True), target)

    def upstreams(self, headers: CIMultiDictProxy[str]) -> list[tuple[Upstream, dict[str, str]]]:
        """Every upstream that may have stored a reply, each with its arm's headers. The user's own arms come first."""
        user, experiments = self._user(headers, None, None), self.plan.experiments
        changes = [assign(each, user)[0].change for each in experiments]
        changes += [Change(upstream=self.plan.upstream), *(arm.change for each in experiments for arm in each.arms)]
        found: dict[Upstream, dict[str, str]] = {}
        for change in changes:
            if change.upstream:
                found.setdefault(change.upstream, change.headers)
        return list(found.items())

    def _user(self, headers: CIMultiDictProxy[str], request: Request | None, own: str | None) -> str | None:
        """The first user named. An agent's `own` place stands before the other places in the body."""
        for kind, name, place in self._user_places:
            if kind == "header":
                user = user_named(headers[name]) if name in headers else None
            elif kind == "baggage":
                user = user_named(_baggage(headers).get(name))
            else:
                user = own or (request.user_at(place) if request else None)
            if user:
                return user
        return own

    def _eligible(self, request: Request, headers: CIMultiDictProxy[str], record: Exchange) -> list[Experiment]:
        eligible: dict[str, Experiment] = {}
        for matcher in self._matchers:
            experiment = matcher.experiment
            if not (matcher.yields_to.isdisjoint(eligible) and matcher.is_addressed(request, headers, record.segment)):
                continue
            holds = matcher.holds(request)
            misfit = (
                next(filter(None, map(request.misfit, matcher.templates)), None)
                if holds and matcher.templates
                else None
            )
            if holds and not misfit:
                eligible[experiment.name] = experiment
            is_adopted = matcher.promoted is not None and request.unmade(matcher.promoted) == Change()
            if is_adopted or misfit:
                record.unapplied = (record.unapplied or {}) | {experiment.run: ADOPTED if is_adopted else str(misfit)}
        return list(eligible.values())

    def _serve(self, request: Request, record: Exchange, experiments: list[Experiment]) -> RoutedRequest:
        arms, runs, versions, changes = {}, {}, [], []
        anonymous, upstream = False, self.plan.upstream
        for experiment in experiments:
            arm, reason = assign(experiment, record.user_id)
            arms[experiment.name] = arm.name
            if reason == "enrolled":
                runs[experiment.run] = arm.name
            anonymous |= reason == "no_user"
            if arm.version:
                versions.append(arm.version)
                # After a promotion, the app's own prompt may already have the change.
                changes.append(request.unmade(arm.change) if reason == "held" else arm.change)
                record.model = arm.change.model or record.model
                upstream = arm.change.upstream or upstream
        body = request.apply(changes)
        record.billing = Billing(upstream.url, terms=request.api.price_terms(request.body))
        if request.api.warms_cache(request.body):
            record.finish_reason = CACHE_WARMING
        record.arms, record.runs, record.versions = arms, runs, tuple(versions)
        if request.counts_tokens:
            return RoutedRequest(record, request.target, changes, body, recorded=False)
        event = "no_user" if anonymous else None if experiments else "unmatched"
        return RoutedRequest(record, request.target, changes, body, event)
