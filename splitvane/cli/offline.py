"""A stand-in for a hub that is not running: the same API, on the store opened for reading, for one command."""

import asyncio
import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import click
from aiohttp import web
from aiohttp.typedefs import Handler

from splitvane import logs
from splitvane.config.root import Config
from splitvane.hub.service import open_service


async def _start(stack: AsyncExitStack, config: Config, token: str) -> str:
    @web.middleware
    async def only_this_command(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not secrets.compare_digest(request.headers.get("Authorization", ""), f"Bearer {token}"):
            raise web.HTTPUnauthorized
        return await handler(request)

    service = await stack.enter_async_context(open_service(config, read_only=True))
    click.echo("No hub is running for this config, so this is read from the store.", err=True)
    await service.look()
    runner = web.AppRunner(service.application([only_this_command]))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


@contextmanager
def stand_in(config: Config) -> Iterator[tuple[str, str]]:
    """Its address and its token."""
    logs.configure(logging.WARNING)
    token, stack = secrets.token_hex(), AsyncExitStack()
    with asyncio.Runner() as runner:
        try:
            url = runner.run(_start(stack, config, token))
            loop = runner.get_loop()
            serving = threading.Thread(target=loop.run_forever)
            serving.start()
            try:
                yield url, token
            finally:
                loop.call_soon_threadsafe(loop.stop)
                serving.join()
        finally:
            runner.run(stack.aclose())
