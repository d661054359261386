"""A real worker under a real cap of 1 GiB."""

import resource

import pytest

from benchmarks.memory import FLOODS, capped_worker, flood

pytestmark = [
    pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process."),
    pytest.mark.timeout(900),
]


async def test_no_flood_of_large_requests_takes_a_worker_past_its_memory_or_fails_a_small_request(tmp_path):
    async with capped_worker(tmp_path) as served:
        for name in FLOODS:
            seen = await flood(served, name)

            assert seen.statuses[200], name
            assert set(seen.statuses) <= {200, 503}, name
            assert set(seen.small_statuses) == {200}, name
            assert seen.peak_bytes < 2**30, name
        assert "process_replaced" not in served.log
