"""Folders' statuses as Prometheus series, the same on a replica's `/metrics` and on the hub's."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from splitvane.bus.status import FolderStatus

_GAUGES = {
    "plan_revision": ("replica_plan_revision", "The revision of the plan that a replica serves."),
    "journal_bytes": ("journal_bytes", "Bytes that wait in a journal."),
    "journal_limit_bytes": ("journal_limit_bytes", "A journal's limit. Transcripts are shed from 60% of it."),
    "waiting_batches": ("journal_waiting_batches", "Batches that the hub has yet to store."),
    "oldest_waiting_seconds": ("journal_oldest_waiting_seconds", "The age of the oldest batch that waits."),
}


def families(statuses: Mapping[str, FolderStatus]) -> Iterator[Metric]:
    for field, (name, meaning) in _GAUGES.items():
        gauge = GaugeMetricFamily(f"splitvane_{name}", meaning, labels=["replica"])
        for replica, status in statuses.items():
            if (value := getattr(status, field)) is not None:
                gauge.add_metric([replica], value)
        yield gauge
    dropped = CounterMetricFamily("splitvane_journal_dropped", "Records that had no room.", labels=["replica", "kind"])
    for replica, status in statuses.items():
        dropped.add_metric([replica, "transcripts"], status.transcripts_dropped)
        dropped.add_metric([replica, "exchanges"], status.exchanges_dropped)
    yield dropped
