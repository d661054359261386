"""The figures of a run, as Markdown tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from benchmarks.peers.contenders import TLS
from benchmarks.peers.measures import Sample
from benchmarks.peers.workloads import OTHER_APIS, WORKLOADS

NAMES = [workload.name for workload in WORKLOADS]


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = list(rows)
    lines = ["| " + " | ".join(row) + " |" for row in (["", *header], ["---"] * (len(header) + 1), *body)]
    return "\n".join([title, "", *lines, "", ""]) if body else ""


@dataclass
class Figures:
    proxies: list[str]
    samples: dict[tuple[str, str], list[Sample]] = field(default_factory=lambda: defaultdict(list))
    added_ms: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """Requests a second, and the p50 and p99 that are added."""
    memory_mb: dict[str, tuple[float, float]] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)

    def rates(self, proxy: str, workload: str) -> list[float]:
        return [sample.replies / max(sample.cpu_seconds, 0.01) for sample in self.samples[proxy, workload]]

    def markdown(self) -> str:
        names = [name for name in NAMES if self.samples[self.proxies[0], name]]
        ours = [proxy for proxy in self.proxies if proxy.startswith("splitvane")]
        peers = [proxy for proxy in self.proxies if proxy not in ours]
        pairs = [(own, peer) for peer in peers for own in ours if own.endswith(TLS) == peer.endswith(TLS)]
        apis = [api for api in OTHER_APIS if self.samples["splitvane", f"{names[0]}/{api}"]]
        return "".join(
            (
                _table(
                    "Replies per CPU-second of the whole process tree: the median round, and the range.",
                    names,
                    ([proxy, *(self._rate(proxy, name) for name in names)] for proxy in self.proxies),
                ),
                _table(
                    "splitvane over each peer: the median of the rounds' ratios.",
                    [*names, "geometric mean"],
                    (
                        [f"{own} over {peer}", *_with_mean([self._ratio((own, n), (peer, n)) for n in names])]
                        for own, peer in pairs
                    ),
                ),
                _table(
                    "splitvane's other APIs, over Chat.",
                    names,
                    ([api, *(self._over_chat(api, name) for name in names)] for api in apis),
                ),
                _table(
                    "Microseconds of CPU for each reply: in the workers + in the hub.",
                    names,
                    ([proxy, *(self._microseconds(proxy, name) for name in names)] for proxy in ours),
                ),
                _table(
                    "Records were shed, so these figures leave out a part of the work.",
                    ["transcripts and exchanges"],
                    ([proxy, f"{number:,}"] for proxy, number in self.dropped.items() if number),
                ),
                _table(
                    "Latency added to small requests at half of each one's full load, over calling the mock directly.",
                    ["requests/s", "p50, ms", "p99, ms"],
                    (
                        [proxy, f"{r:,.0f}", f"{p50:.2f}", f"{p99:.2f}"]
                        for proxy, (r, p50, p99) in self.added_ms.items()
                    ),
                ),
                _table(
                    "Resident memory with streams open on agent requests.",
                    ["all processes, MB", "relaying processes, MB"],
                    ([proxy, *(f"{size:,.0f}" for size in sizes)] for proxy, sizes in self.memory_mb.items()),
                ),
            )
        )

    def _rate(self, proxy: str, workload: str) -> str:
        rates = self.rates(proxy, workload)
        return f"{median(rates):,.0f} ({min(rates):,.0f}-{max(rates):,.0f})"

    def _ratio(self, first: tuple[str, str], second: tuple[str, str]) -> float:
        """Each is a proxy and a workload."""
        return median(ours / theirs for ours, theirs in zip(self.rates(*first), self.rates(*second), strict=True))

    def _over_chat(self, api: str, workload: str) -> str:
        return f"{self._ratio(('splitvane', f'{workload}/{api}'), ('splitvane', workload)):.2f}x"

    def _microseconds(self, proxy: str, workload: str) -> str:
        samples = self.samples[proxy, workload]
        whole = median(each.cpu_seconds / each.replies for each in samples) * 1e6
        workers = median(each.worker_cpu_seconds / each.replies for each in samples) * 1e6
        return f"{workers:,.0f} + {whole - workers:,.0f}"


def _with_mean(ratios: list[float]) -> list[str]:
    return [f"{ratio:.2f}x" for ratio in (*ratios, geometric_mean(ratios))]
