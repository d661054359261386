"""Folds the config and operators' overrides into the plan, and keeps the audit trail."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self

import duckdb
import msgspec
import structlog

from splitvane.analysis import wording
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.errors import UserError, require_experiment
from splitvane.hub.control import runs
from splitvane.hub.control.runs import RunState
from splitvane.store import history, state
from splitvane.store.database import Connection, Store
from splitvane.store.history import AuditEntry

log = structlog.get_logger()

Action = Literal["pause", "resume", "rollback", "promote", "ramp"]


class _Saved(msgspec.Struct, frozen=True):
    revision: int = 0
    plan_digest: str = ""
    runs: dict[str, RunState] = msgspec.field(default={}, name="standings")
    """Includes experiments that have left the config, so that putting one back does not undo its rollback."""


class Control:
    def __init__(self, store: Store, config: Config, saved: _Saved, now: Callable[[], float]) -> None:
        self._store, self._now, self._saving = store, now, asyncio.Lock()
        self.listeners: list[Callable[[], None]] = []
        """Called after each change of the config or the plan."""
        self.problem: str | None = None
        """Why the config file, as it now stands, is not wholly in force."""
        self._unsaved: list[tuple[_Saved, Sequence[AuditEntry]]] = []
        self._adopt(config, saved)

    @classmethod
    async def open(cls, store: Store, config: Config, now: Callable[[], float]) -> Self:
        control = cls(store, config, await store.read(state.load, "control", _Saved, _Saved()), now)
        if not store.read_only:
            await control.reconfigure(config)
        return control

    def _adopt(self, config: Config, saved: _Saved) -> None:
        self.config, self._saved = config, saved
        self.runs = {name: saved.runs[name] for name in config.experiments if name in saved.runs}
        self.plan = msgspec.structs.replace(
            config.planned(self._store.id, saved.revision, self._store.secret),
            experiments=tuple(each.planned for each in self.runs.values()),
        )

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
        states = {name: runs.remove(each, now) for name, each in before.items() if name not in config.experiments}
        for name, table in config.experiments.items():
            states[name] = runs.follow(before.get(name), name, table, now)
        entries = [
            AuditEntry(now, "config", *_describe_edit(before.get(name), each), name)
            for name, each in states.items()
            if each != before.get(name)
        ]
        await self._commit(config, states, entries)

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
    ) -> RunState:
        """Apply an override. With `run`, it is refused unless that run is still the current one."""
        before, now = self.run_of(name), self._now()
        if run and run != before.planned.run:
            raise UserError(f"{name} has started a new run since. Look at its report again.")
        match action:
            case "pause":
                after, detail = runs.pause(before), f"Everyone gets {before.planned.control}."
            case "rollback":
                after, detail = runs.roll_back(before, now), f"Everyone gets {before.planned.control}."
            case "promote":
                after, detail = runs.promote(before, arm, now), f"Everyone gets {arm}."
            case "ramp":
                after, detail = runs.ramp(before, share), f"{wording.share(share)} of users are enrolled."
            case "resume":
                after = runs.resume(before, self.config.experiments[name], now)
                detail = "The run goes on." if after.planned.run == before.planned.run else "A new run started."
        entries = [AuditEntry(now, actor, action, f"{detail} {reason}".strip(), name)] if after != before else []
        await self._commit(self.config, self._saved.runs | {name: after}, entries)
        return after

    async def _commit(self, config: Config, states: Mapping[str, RunState], entries: Sequence[AuditEntry]) -> None:
        plan_digest = digest([config.planned(), states])
        changed = plan_digest != self._saved.plan_digest
        saved = _Saved(self._saved.revision + changed, plan_digest, dict(states))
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
        await self.save()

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
