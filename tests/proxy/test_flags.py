"""An app that asks for a user's arm is told the one under which the proxy records that user."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from splitvane.proxy.flags import Flags
from splitvane.proxy.memory import RESERVATION, Reservation
from tests.support.proxy import proxied

IN_APP = "[experiments.retriever]\narms = { current = {}, candidate = { in_app = true } }"
SESSIONS = [f"user_ab12_account_a1_session_s{number}" for number in range(8)]


class Open:
    def admit(self, request):
        return None


@pytest.mark.parametrize("users", [SESSIONS, ["None", "null", "undefined", "anonymous", "guest", "{user}", "unknown"]])
async def test_an_id_is_read_as_the_proxy_reads_it(tmp_path, users):
    async def evaluate(request):
        request[RESERVATION] = Reservation(proxy.server.budget)
        return await Flags(Open()).evaluate(request, proxy.plan)

    app = web.Application()
    app.router.add_post("/flags/retriever", evaluate)
    async with proxied(tmp_path, IN_APP) as (_, proxy), TestClient(TestServer(app)) as client:
        for user in users:
            told = await (await client.post("/flags/retriever", json={"context": {"targetingKey": user}})).json()
            served = await proxy.post(headers={"X-Splitvane-User": user})

            assert served.headers["X-Splitvane-Arm"] == f"retriever={told['value']}"
