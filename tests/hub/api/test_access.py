"""Who may use the admin port."""

import base64

import pytest

from tests.support.hub import local_hub

BEARER = {"Authorization": "Bearer the-token"}
BASIC = {"Authorization": "Basic " + base64.b64encode(b"anyone:the-token").decode()}
LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}

WITHOUT_TOKEN = [
    ({}, 200),
    ({"Host": "localhost:8081", "Origin": "http://localhost:8081"}, 200),
    ({"Host": "[::1]:8081"}, 200),
    ({"Host": "rebound.example:8081"}, 403),
    ({"Host": "127.0.0.1.rebound.example"}, 403),
    ({"X-Forwarded-For": "203.0.113.7"}, 403),
    ({"Origin": "https://other.example"}, 403),
    ({"Origin": "http://127.0.0.1:3"}, 403),
    ({"Origin": "null"}, 403),
    ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
]
WITH_TOKEN = [
    ({}, 401),
    ({"Authorization": "Bearer another"}, 401),
    ({"Authorization": "Basic é%"}, 401),
    (BEARER, 200),
    (BASIC | {"Host": "vane.example", "Origin": "https://vane.example", "X-Forwarded-For": "203.0.113.7"}, 200),
    (BASIC | {"Origin": "https://other.example"}, 403),
]


@pytest.mark.parametrize(("token", "cases"), [("", WITHOUT_TOKEN), ("the-token", WITH_TOKEN)])
async def test_the_api_and_metrics_are_guarded_and_health_is_open(tmp_path, monkeypatch, token, cases):
    monkeypatch.setenv("SPLITVANE_ADMIN_TOKEN", token)
    async with local_hub(tmp_path) as local:
        for headers, status in cases:
            read = await local.client.get("/api/audit", headers=headers)
            acted = await local.client.post("/api/experiments/tone/pause", headers=headers)
            assert (read.status, acted.status) == (status, status), headers
            assert ("WWW-Authenticate" in read.headers) == (status == 401)
            assert (await local.client.get("/metrics", headers=headers)).status == status
            for path in ("/-/healthy", "/-/ready"):
                assert (await local.client.get(path, headers=headers)).status == 200


async def test_the_metrics_token_reads_metrics_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITVANE_ADMIN_TOKEN", "another")
    monkeypatch.setenv("SPLITVANE_METRICS_TOKEN", "the-token")
    async with local_hub(tmp_path) as local:
        assert (await local.client.get("/metrics", headers=BEARER)).status == 200
        assert (await local.client.get("/api/report", headers=BEARER)).status == 401
        assert (await local.client.post("/api/experiments/tone/pause", headers=BEARER)).status == 401


async def test_another_site_may_link_to_a_page_but_not_post_a_form(tmp_path):
    async with local_hub(tmp_path) as local:
        assert (await local.client.get("/", headers=LINK)).status == 200
        assert (await local.client.post("/api/experiments/tone/pause", headers=LINK)).status == 403
