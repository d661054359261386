"""The whole config, and the checks that span its tables."""

import ipaddress
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from splitvane.analysis.metrics import MEASURED, RATE
from splitvane.config.base import ConfigTable, HttpUrl, LocalPath, Name, SettingError, Variable
from splitvane.config.conflicts import find_conflict
from splitvane.config.experiments import ExperimentConfig
from splitvane.config.http import AgentConfig, HttpConfig
from splitvane.config.intake import FeedbackConfig, JournalConfig
from splitvane.config.metrics import BUILT_IN, MetricConfig
from splitvane.config.monitor import AlertsConfig, MonitorConfig
from splitvane.config.probes import ProbesConfig
from splitvane.config.scorers import Scorers, scorer_of, unknown_part
from splitvane.config.storage import PriceConfig, TranscriptsConfig
from splitvane.errors import choices
from splitvane.plan import Agent, Plan, Upstream

API_KEY_VARIABLE = "SPLITVANE_API_KEY"
ADMIN_TOKEN_VARIABLE = "SPLITVANE_ADMIN_TOKEN"
METRICS_TOKEN_VARIABLE = "SPLITVANE_METRICS_TOKEN"
HOME_HEADER = "X-Splitvane-Home"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port and parts.netloc == text:
                return cls(parts.hostname, parts.port)
        except ValueError:
            pass
        raise ValueError(f'is "{text}". Write a host and a port, such as "127.0.0.1:8080".')

    @property
    def url(self) -> str:
        """Where a program on this machine reaches it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


HostPort = Annotated[str, AfterValidator(lambda text: Address.parse(text) and text)]


class Config(ConfigTable):
    """The top of the file."""

    upstream: HttpUrl
    """The model API or agent to relay to. The request's path is appended, and a final `/v1` is not doubled."""
    api_key_env: Variable | None = None
    """The variable that holds the upstream's key. By default each caller's own key is relayed."""
    listen: HostPort = "127.0.0.1:8080"
    """Where the proxy and feedback are served."""
    trusted_network: bool = False
    """Serve a `listen` that other machines can reach without `SPLITVANE_API_KEY`. Whoever reaches it can then invent
    users and vote as them, and so decide an experiment."""
    admin: HostPort = "127.0.0.1:8081"
    """Where the dashboard, the API and `/metrics` are served."""
    data: LocalPath = Field(Path("data"), validate_default=True)
    """The folder for the store, the journals and the last good plan."""
    store_memory_megabytes: int = Field(400, ge=256)
    """The memory that the store's queries may use before they spill to disk."""
    redis: str | None = None
    """Joins replicas to the hub: `redis://host:6379/0`, or `redis+sentinel://host1:26379,host2:26379/NAME/0` for the
    primary that Sentinels know by that name. `rediss` in place of `redis` means TLS."""
    redis_password_env: Variable | None = None
    """The variable that holds Redis's password."""
    sentinel_password_env: Variable | None = None
    """The variable that holds the Sentinels' own password, if they have one."""
    user_from: tuple[str, ...] = (
        "header:X-Splitvane-User",
        "header:X-User-Id",
        "body:safety_identifier",
        "body:user",
        "body:metadata.user_id",
        "baggage:splitvane.user",
        "baggage:user.id",
        "baggage:enduser.id",
    )
    """Where a request names its user. The first that is present wins."""
    trace_url: Annotated[str, Field(pattern=r"^https?://.*\{trace_id\}")] | None = None
    """Your trace viewer's address for one trace, with `{trace_id}` in it. Each answer in the dashboard links there."""
    experiments: dict[Name, ExperimentConfig] = {}
    metrics: dict[Name, MetricConfig] = {}
    scorers: Scorers = {}
    transcripts: TranscriptsConfig = TranscriptsConfig()
    agents: dict[Name, AgentConfig] = {}
    prices: dict[str, PriceConfig] = {}
    monitor: MonitorConfig = MonitorConfig()
    alerts: AlertsConfig = AlertsConfig()
    probes: ProbesConfig | None = None
    http: HttpConfig = HttpConfig()
    feedback: FeedbackConfig = FeedbackConfig()
    journal: JournalConfig = JournalConfig()

    @field_validator("metrics", mode="before")
    @classmethod
    def _extend_built_in(cls, tables: Any) -> Any:
        """A table for a built-in metric changes only the keys that it sets."""
        if not isinstance(tables, dict):
            return tables
        return tables | {
            name: metric.model_dump(exclude_unset=True) | tables[name]
            for name, metric in BUILT_IN.items()
            if isinstance(tables.get(name), dict)
        }

    @field_validator("user_from")
    @classmethod
    def _check_user_from(cls, places: tuple[str, ...]) -> tuple[str, ...]:
        for place in places:
            kind, _, name = place.partition(":")
            if kind not in ("header", "body", "baggage") or not name:
                raise ValueError(f'holds "{place}". Write "header:NAME", "body:dotted.path" or "baggage:KEY".')
        return places

    @field_validator("redis")
    @classmethod
    def _check_redis(cls, url: str | None) -> str | None:
        if url and urlsplit(url).scheme not in ("redis", "rediss", "redis+sentinel", "rediss+sentinel", "unix"):
            raise ValueError('is not a Redis address. Write it like "redis://127.0.0.1:6379/0".')
        if url and (urlsplit(url).password or "password=" in url):
            raise ValueError("holds a password. Put it in a variable, and name that in `redis_password_env`.")
        return url

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.listen == self.admin:
            raise SettingError("admin", "is the same address as `listen`. Give it another port.")
        if self.upstream.removesuffix("/v1").replace("localhost", "127.0.0.1") == self.listen_address.url:
            raise SettingError("upstream", "is the proxy's own address. Set it to the model API or agent behind.")
        for table, taken in (("metrics", {*MEASURED}), ("scorers", {*MEASURED, *self.feedback_metrics})):
            if clash := taken.intersection(getattr(self, table)):
                raise SettingError(f"{table}.{min(clash)}", "is already the name of a metric. Choose another name.")
        for name, experiment in self.experiments.items():
            self._require_metric(f"experiments.{name}.goal", experiment.goal, MEASURED)
            self._require_in_scale(f"experiments.{name}.mde", experiment.goal, experiment.mde)
            self._require_in_scale(f"experiments.{name}.segment_margin", experiment.goal, experiment.segment_margin)
            for metric in experiment.harm_only:
                self._require_metric(f"experiments.{name}.harm_only", metric, MEASURED)
            for metric, margin in experiment.guardrails.items():
                self._require_metric(f"experiments.{name}.guardrails.{metric}", metric, MEASURED)
                self._require_in_scale(f"experiments.{name}.guardrails.{metric}", metric, margin)
        for key, metrics in (("floors", self.monitor.floors), ("ignore", self.monitor.ignore)):
            for metric in metrics:
                self._require_metric(f"monitor.{key}", metric)
        return self

    def _require_metric(self, key: str, metric: str, also: Iterable[str] = ()) -> None:
        known = {*also, *self.feedback_metrics, *self.scorers}
        if metric not in known and not scorer_of(metric, self.scorers):
            raise SettingError(key, f'names "{metric}", which is no metric that it can use. {choices(metric, known)}')
        if fault := unknown_part(metric, self.scorers):
            raise SettingError(key, fault)

    def _require_in_scale(self, key: str, metric: str, amount: float) -> None:
        """A percentage in place of a share would end a run at once, or leave a guardrail that nothing can breach."""
        bounds = MEASURED[metric].bounds if metric in MEASURED else RATE
        if metric in self.feedback_metrics:
            bounds = self.feedback_metrics[metric].range
        if bounds and amount > bounds[1] - bounds[0]:
            raise SettingError(
                key,
                f"is {amount:g}, but {metric} runs only from {bounds[0]:g} to {bounds[1]:g}. "
                f"Give it in those units, such as {(bounds[1] - bounds[0]) * 0.03:g} for three points in a hundred.",
            )

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        planned = [experiment.planned(name) for name, experiment in self.experiments.items()]
        passages = {
            name: table.match.prompt_contains if table.match else None for name, table in self.experiments.items()
        }
        if conflict := find_conflict(planned, passages):
            first, second, what = conflict
            raise SettingError(
                f"experiments.{second}",
                f"and experiments.{first} both change {what}, so one would overwrite the other. "
                "Give them a `match` each that keeps them apart, or make them arms of one experiment.",
            )
        return self

    @property
    def listen_address(self) -> Address:
        return Address.parse(self.listen)

    @property
    def admin_address(self) -> Address:
        return Address.parse(self.admin)

    @property
    def home(self) -> str:
        """The data folder as a `file://` URL that names this machine. It tells one project's hub from another's."""
        return self.data.resolve().as_uri().replace("//", f"//{quote(socket.gethostname())}", 1)

    @property
    def feedback_metrics(self) -> dict[str, MetricConfig]:
        """Every metric that feedback may name."""
        return BUILT_IN | self.metrics

    @property
    def declared_segments(self) -> tuple[str, ...]:
        declared = (segment for experiment in self.experiments.values() for segment in experiment.segments)
        return tuple(dict.fromkeys((*self.monitor.segments, *declared)))

    def planned(self, store: str = "", revision: int = 0, secret: bytes = b"") -> Plan:
        """The plan that this config alone makes, before any operator's override."""
        return Plan(
            store=store,
            revision=revision,
            secret=secret,
            upstream=Upstream(self.upstream, self.api_key_env),
            user_from=self.user_from,
            experiments=tuple(experiment.planned(name) for name, experiment in self.experiments.items()),
            agents=tuple(Agent(**agent.model_dump()) for agent in self.agents.values()),
            metrics={name: metric.range for name, metric in self.feedback_metrics.items()},
            ask_share=self.feedback.ask_share,
            transcript_share=max([self.transcripts.sample, *(scorer.sample for scorer in self.scorers.values())]),
        )
