"""Whether a folder's workers serve under a plan, found by asking them as a caller would."""

import aiohttp
from aiohttp import web

from splitvane.config.root import Address
from splitvane.http_client import client_session

_NO_WORKER = "No worker answers"


async def listen_problem(listen: Address) -> str | None:
    try:
        async with (
            client_session(None, 2, direct=True) as session,
            session.get(f"{listen.url}/splitvane/ready") as response,
        ):
            return None if response.ok else "The workers have no plan from the hub yet."
    except (aiohttp.ClientError, TimeoutError):
        return f"{_NO_WORKER} at {listen.url}."


async def is_listening(listen: Address) -> bool:
    return not (await listen_problem(listen) or "").startswith(_NO_WORKER)


def answer(problem: str | None) -> web.Response:
    if problem:
        return web.json_response({"ready": False, "error": problem}, status=503)
    return web.json_response({"ready": True})
