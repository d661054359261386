"""Notices are about the present."""

from splitvane.clock import DAY, HOUR
from tests.support.hub import TWO_ARMS, local_hub


async def messages(local):
    return {notice.name: notice.message for notice in (await local.look()).notices}


async def test_a_notice_counts_the_last_day_and_then_clears(tmp_path):
    async with local_hub(tmp_path) as local:
        await local.add(local.feedback("thumbs", 1.0, task="unknown"), counts={"unparsed": 5})
        assert (await messages(local)).keys() == {"unparsed", "unmatched_feedback"}

        local.clock.time += DAY - HOUR
        await local.add(counts={"unparsed": 2})
        assert "7 in the last day" in (await messages(local))["unparsed"]

        local.clock.time += 3 * HOUR
        assert "2 in the last day" in (await messages(local))["unparsed"]

    local.clock.time += 90 * DAY
    async with local_hub(tmp_path, clock=local.clock) as local:
        assert await messages(local) == {}


async def test_a_refused_request_is_told_the_limit_that_is_set(tmp_path):
    async with local_hub(tmp_path, TWO_ARMS + "[http]\nmax_request_mb = 2\n") as local:
        await local.add(counts={"too_large": 1})

        assert "2 MB (http.max_request_mb)" in (await messages(local))["too_large"]
