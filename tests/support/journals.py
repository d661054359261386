"""Reads back what a worker has journalled."""

from collections import Counter

import msgspec

from splitvane.records import Batch


def journalled(journal):
    """Every batch that waits, as one."""
    merged = Batch(counts=Counter())
    for delivery in journal.pending(2**40)[0]:
        batch = msgspec.msgpack.decode(delivery.payload, type=Batch)
        merged.exchanges += batch.exchanges
        merged.observations += batch.observations
        merged.evidence += batch.evidence
        merged.counts.update(batch.counts)
    return merged
