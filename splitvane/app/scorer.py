"""`serve --role scorer`: scores for a hub, through Redis. It has no port and no data folder."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

import structlog

from splitvane.bus.redis_client import redis_client
from splitvane.config.keys import missing_judge_keys
from splitvane.config.loading import load
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.pricing import Prices
from splitvane.scorers.remote import ScorerNode
from splitvane.scorers.runner import ScorerRunner
from splitvane.waiting import at_most

log = structlog.get_logger()

RELOAD_SECONDS = 2.0
DRAIN_SECONDS = 25.0


async def run_scorer(path: Path, config: Config, stop: asyncio.Event, ready: Callable[[], None]) -> None:
    """Score until `stop` is set, following changes to the config's scorers and prices."""
    if not config.redis:
        raise UserError(f"{path}: a scorer takes its work from Redis. Set `redis`, as for the hub.")
    for missing in missing_judge_keys(config):
        log.warning("key_not_set", problem=missing)
    prices, problem = Prices(config.prices), None
    async with (
        aclosing(redis_client(config)) as redis,
        ScorerRunner(config.scorers, lambda call: prices(call)) as runner,
    ):
        node = ScorerNode(redis, runner.attempt_for_hub)
        node.follow(config.scorers)
        heartbeats = asyncio.create_task(node.run())
        ready()
        while not stop.is_set():
            await at_most(RELOAD_SECONDS, stop.wait())
            try:
                latest, problem = await asyncio.to_thread(load, path), None
            except UserError as error:
                if problem != (problem := str(error)):
                    log.error("config_rejected", problem=problem)
                continue
            if (latest.scorers, latest.prices) != (config.scorers, config.prices):
                config, prices = latest, Prices(latest.prices)
                node.follow(config.scorers)
                await runner.use(config.scorers)
        await at_most(DRAIN_SECONDS, node.drain())
        heartbeats.cancel()
