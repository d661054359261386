"""Waiting for something that need not happen."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress


async def at_most(seconds: float, awaited: Awaitable[object]) -> None:
    """Return once it is done, or once the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaited
