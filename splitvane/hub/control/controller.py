"""Folds the config and operators' overrides into the plan, and keeps the audit trail."""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, Self

import duckdb
import msgspec
import structlog

from splitvane.analysis import wording
from splitvane.analysis.abtest.results import State
from splitvane.bus.planfile import PlanFile
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.errors import UserError, require_experiment
from splitvane.hub.control import runs
from splitvane.hub.control.runs import RunState
from splitvane.plan import Plan
from splitvane.store import history, state
from splitvane.store.database import Connection, Store
from splitvane.store.history import AuditEntry
from splitvane.waiting import at_most

log = structlog.get_logger()

Action = Literal["pause", "resume", "rollback", "promote", "ramp"]
HUB_ACTOR = "splitvane"
SAVE_WAIT_SECONDS = 3
"""A rewrite can hold the store for minutes. Until a change is stored, `recover` would find it in the workers' plan."""
_SHADOW_NEWS = {True: "The shadow reached its daily cap, and has stopped.", False: "The shadow is under its cap again."}


class _Saved(msgspec.Struct, frozen=True):
    revision: int = 0
    plan_digest: str = ""
    runs: dict[str, RunState] = msgspec.field(default={}, name="standings")
    """Includes experiments that have left the config, so that putting one back does not undo its rollback."""
    changed_in: dict[str, int] = {}
    """The revision in which each experiment last changed."""
    capped_shadows: dict[str, int] = {}


class StaleError(UserError):
    """An action was chosen on a state that has passed."""

    http_status = 409


class Control:
    def __init__(self, store: Store, config: Config, saved: _Saved, now: Callable[[], float]) -> None:
        self._store, self._now, self._saving = store, now, asyncio.Lock()
        self.listeners: list[Callable[[], None]] = []
        """Called after each change of the config or the plan."""
        self.problem: str | None = None
        """Why the config file, as it now stands, is not wholly in force."""
        self._unsaved: list[tuple[_Saved, Sequence[AuditEntry]]] = []
        self._store_is_new = not saved.revision
        self._parts_epoch = secrets.token_hex(4)
        self._adopt(config, saved)

    @classmethod
    async def open(cls, store: Store, config: Config, now: Callable[[], float]) -> Self:
        control = cls(store, config, await store.read(state.load, "control", _Saved, _Saved()), now)
        if not store.read_only:
            if cached := PlanFile(config.data).read():
                await control.recover(cached)
            await control.reconfigure(config)
        return control

    def _adopt(self, config: Config, saved: _Saved) -> None:
        self.config, self._saved = config, saved
        self.runs = {name: saved.runs[name] for name in config.experiments if name in saved.runs}
        self.plan = msgspec.structs.replace(
            config.planned(self._store.id, saved.revision, self._store.secret),
            experiments=tuple(each.planned for each in self.runs.values()),
            capped_shadows=saved.capped_shadows,
            hub_state=msgspec.json.encode(saved, order="sorted").decode(),
            parts_epoch=self._parts_epoch,
        )

    def ask_for_all_parts(self) -> None:
        """Have workers send again the messages that they have sent before. The plan's version stays the same."""
        self._parts_epoch = secrets.token_hex(4)
        self._adopt(self.config, self._saved)
        self._announce()

    def run_of(self, name: str) -> RunState:
        require_experiment(name, self.runs)
        return self.runs[name]

    def set_problem(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._announce()

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()

    # Nothing below waits before the plan has changed, so no lock is needed and no override queues behind another.
    async def reconfigure(self, config: Config) -> None:
        now, before = self._now(), self._saved.runs
        states = _following(config, before, now)
        entries = [
            AuditEntry(now, "config", *_describe_edit(before.get(name), each), name)
            for name, each in states.items()
            if each != before.get(name)
        ]
        await self._commit(config, states, entries)

    async def recover(self, cached: Plan) -> None:
        """Take from a plan that workers have whatever the store has lost, so that a rollback outlives the store."""
        now, ours, theirs = self._now(), self._saved, self._saved_in(cached)
        states = ours.runs | {name: runs.recover(ours.runs.get(name), each, now) for name, each in theirs.runs.items()}
        # Replicas take only a higher revision, so another plan of this one must be overtaken too.
        is_rival = cached.revision == ours.revision and bool(cached.hub_state or cached.store != self._store.id)
        if cached.version == self.plan.version or not (
            cached.revision > ours.revision or is_rival or states != ours.runs
        ):
            return
        log.warning("plan_recovered", revision=cached.revision, hint="The store was lost, restored or cut short.")
        detail = "The store lacked changes that workers had, so they were taken from the workers' plan."
        entries = [
            AuditEntry(now, HUB_ACTOR, "recover", f"{detail} It is {_words(each.state)}.", name)
            for name, each in states.items()
            if each != ours.runs.get(name)
        ] or [AuditEntry(now, HUB_ACTOR, "recover", detail)]
        # With the old secret, the ids that callers hold stay valid.
        inherits, self._store_is_new = self._store_is_new and cached.store != self._store.id, False
        if inherits:
            self._store.id, self._store.secret = cached.store, cached.secret
        self._saved = msgspec.structs.replace(ours, revision=max(ours.revision, cached.revision), plan_digest="")
        await self._commit(self.config, _following(self.config, states, now), entries)
        await self._store.write(_note_recovery, self.plan, is_new=inherits)

    def _saved_in(self, cached: Plan) -> _Saved:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(cached.hub_state, type=_Saved)
        # A plan of version 0.1.0 says only which arm everyone gets.
        if cached.store == self._store.id and cached.revision <= self._saved.revision:
            return self._saved
        now, tables = self._now(), self.config.experiments
        held = {
            each.name: runs.held_by(each, tables[each.name], now)
            for each in cached.experiments
            if each.held and each.name in tables
        }
        return _Saved(runs=held)

    def _require_current(
        self, name: str, action: Action, run_id: str, seen: State | None, revision: int | None
    ) -> None:
        run = self.run_of(name)
        if run_id and run_id != run.planned.run:
            change = "has started a new run since"
        elif seen not in (None, run.state) or (
            revision is not None and not self._saved.changed_in.get(name, 0) <= revision <= self.plan.revision
        ):
            change = f"has changed since you looked, and is now {_words(run.state)}"
        elif (action, run.state, run.acted_by, seen, revision) == ("promote", "rolled_back", HUB_ACTOR, None, None):
            change = (
                "was rolled back automatically, because an arm did harm. To promote an arm all the same, "
                'add `--if-state rolled_back`, or `"state": "rolled_back"` in the API'
            )
        else:
            return
        raise StaleError(f"{name} {change}. Nothing was changed. Look at its report again.")

    async def act(
        self,
        name: str,
        action: Action,
        actor: str,
        *,
        arm: str = "",
        share: float = 1.0,
        reason: str = "",
        run: str = "",
        state: State | None = None,
        revision: int | None = None,
    ) -> RunState:
        """Apply an override, unless the `run`, `state` or `revision` on which it was chosen has passed."""
        self._require_current(name, action, run, state, revision)
        before, now = self.run_of(name), self._now()
        match action:
            case "pause":
                after, detail = runs.pause(before), f"Everyone gets {before.planned.control}."
            case "rollback":
                after, detail = runs.roll_back(before, now), f"Everyone gets {before.planned.control}."
            case "promote":
                after, detail = runs.promote(before, arm, now), f"Everyone gets {arm}."
            case "ramp":
                after = runs.ramp(before, share, self.config.experiments[name])
                detail = f"{wording.share(share)} of users are enrolled."
            case "resume":
                after = runs.resume(before, self.config.experiments[name], now)
                detail = "The run goes on." if after.planned.run == before.planned.run else "A new run started."
        entries = []
        if after != before:
            entries.append(AuditEntry(now, actor, action, f"{detail} {reason}".strip(), name))
            # It must grow even where the clock has gone back.
            after = msgspec.structs.replace(after, acted_at=max(now, before.acted_at + 0.001), acted_by=actor)
        await self._commit(self.config, self._saved.runs | {name: after}, entries)
        return after

    async def cap_shadows(self, days: dict[str, int]) -> None:
        """Stop these experiments' shadows for the rest of their day, and let any others go on."""
        if (before := self._saved.capped_shadows) != days:
            entries = [
                AuditEntry(self._now(), HUB_ACTOR, "shadow", _SHADOW_NEWS[name in days], name)
                for name in sorted(before.keys() | days.keys())
                if before.get(name) != days.get(name)
            ]
            self._saved = msgspec.structs.replace(self._saved, capped_shadows=days, plan_digest="")
            await self._commit(self.config, self._saved.runs, entries)

    async def _commit(self, config: Config, states: Mapping[str, RunState], entries: Sequence[AuditEntry]) -> None:
        plan_digest = digest([config.planned(), states])
        changed = plan_digest != self._saved.plan_digest
        revision, before = self._saved.revision + changed, self._saved
        changed_in = before.changed_in | {name: revision for name in states if states[name] != before.runs.get(name)}
        saved = _Saved(revision, plan_digest, dict(states), changed_in, before.capped_shadows)
        # Workers get it first: a rollback must not wait behind a long write, or fail on a full disk.
        self._adopt(config, saved)
        self._announce()
        for entry in entries:
            log.info(
                "plan_changed",
                revision=saved.revision,
                action=entry.action,
                experiment=entry.experiment,
                actor=entry.actor,
            )
        if changed:
            self._unsaved.append((saved, entries or [AuditEntry(self._now(), "config", *_describe_read(saved))]))
        await at_most(SAVE_WAIT_SECONDS, asyncio.shield(self.save()))

    async def save(self) -> None:
        """Store the changes that are in force and not yet stored, oldest first."""
        async with self._saving:
            while self._unsaved:
                try:
                    await self._store.write(_save, *self._unsaved[0])
                except duckdb.Error as error:
                    raise UserError(
                        f"The change is in force, but the store refused it ({type(error).__name__}), so a restart "
                        "would undo it. The hub keeps trying. Check its disk."
                    ) from None
                del self._unsaved[0]


def _words(run_state: State) -> str:
    return run_state.replace("_", " ")


def _following(config: Config, before: Mapping[str, RunState], now: float) -> dict[str, RunState]:
    """Every experiment's state under this config."""
    states = {name: runs.remove(each, now) for name, each in before.items() if name not in config.experiments}
    return states | {name: runs.follow(before.get(name), name, each, now) for name, each in config.experiments.items()}


def _note_recovery(db: Connection, plan: Plan, *, is_new: bool) -> None:
    db.execute("UPDATE identity SET id = ?, secret = ?", [plan.store, plan.secret])
    # A store that took a damaged one's place has counted that already.
    if not (is_new and state.counters(db).get("store_replaced")):
        state.count(db, {"store_replaced" if is_new else "store_behind": 1})


def _describe_read(saved: _Saved) -> tuple[str, str]:
    """For a reading of the config that moved no experiment."""
    if saved.revision == 1:
        return "start", "The config was read for the first time."
    return "reload", "The config changed."


def _describe_edit(before: RunState | None, after: RunState) -> tuple[str, str]:
    if before is None:
        return "start", "The first run started."
    if after.closed_at is not None:
        return "remove", "It left the config."
    if before.planned.run != after.planned.run:
        return "start", "An edit started a new run."
    if before.planned.traffic != after.planned.traffic:
        return "ramp", f"{wording.share(after.planned.traffic)} of users are enrolled."
    return "reload", "Its settings changed, and the run goes on."


def _save(db: Connection, saved: _Saved, entries: Sequence[AuditEntry]) -> None:
    state.save(db, "control", saved)
    history.add_audit(db, entries, saved.revision)
    for each in saved.runs.values():
        history.note_run(db, each.planned, each.started_at, each.closed_at, entries[-1].at)
