"""The Prometheus, Alertmanager and Grafana files, against the real programs and a real `splitvane serve`."""

import asyncio
import itertools
import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import aiohttp
import yaml

from splitvane.analysis.degradation.alerts import AlertName
from tests.support.needs import eventually, free_port, program
from tests.support.receiver import receiver
from tests.support.serving import TONE, serving
from tests.support.upstream import mock_upstream

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus/rules.yml"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/splitvane.json").read_text())
WATCHED = TONE + '[scorers.signals]\n[monitor]\ninterval_seconds = 0.5\n[alerts]\nwebhook_url_env = "HOOK"\n'
DAY = 86_400


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def test_the_files_are_valid_and_every_rule_is_tested():
    promtool, tests = program("promtool"), DEPLOY / "prometheus/tests/rules.yml"
    subprocess.run([promtool, "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", tests], check=True)
    subprocess.run([program("amtool"), "check-config", DEPLOY / "alertmanager/alertmanager.yml"], check=True)

    assert {*re.findall(r"alert: (\w+)", RULES.read_text())} == {*re.findall(r"Splitvane\w+", tests.read_text())}
    assert {*re.findall(r'alert_firing\{name="(\w+)"', RULES.read_text())} == {*get_args(AlertName)}


def test_every_panel_reads_from_the_datasource_variable():
    variables = {each["name"]: each for each in DASHBOARD["templating"]["list"]}
    assert variables["datasource"]["type"] == "datasource"
    assert {each["datasource"]["uid"] for each in DASHBOARD["panels"] if "targets" in each} == {"${datasource}"}


@contextmanager
def running(*command):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def prometheus_and_alertmanager(folder, hub_address, pager_url):
    """The shipped configs, with only their addresses and intervals changed. Gives Prometheus's URL."""
    prometheus, alertmanager = (f"127.0.0.1:{free_port()}" for _ in range(2))
    scraping, routing = read("prometheus/prometheus.yml"), read("alertmanager/alertmanager.yml")
    hub, _replicas = scraping["scrape_configs"]
    (folder / "token").write_text("for-prometheus")
    hub["authorization"]["credentials_file"] = str(folder / "token")
    scraping |= {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(RULES)],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
        "scrape_configs": [hub | {"static_configs": [{"targets": [hub_address]}]}],
    }
    routing["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    next(each for each in routing["receivers"] if each["name"] == "pager")["webhook_configs"] = [{"url": pager_url}]
    servers = (
        (("prometheus",), scraping, prometheus, f"--storage.tsdb.path={folder}/tsdb", "--rules.alert.resend-delay=1s"),
        (
            ("prometheus-alertmanager", "alertmanager"),
            routing,
            alertmanager,
            f"--storage.path={folder}/alerts",
            "--cluster.listen-address=",
        ),
    )
    with ExitStack() as stack:
        for names, config, address, *options in servers:
            path = folder / f"{names[0]}.yml"
            path.write_text(yaml.safe_dump(config))
            stack.enter_context(
                running(program(*names), f"--config.file={path}", f"--web.listen-address={address}", *options)
            )
        yield f"http://{prometheus}"


class Users:
    """Each asks once, and reports whether the answer was of use."""

    def __init__(self, served):
        self._served, self._numbers = served, itertools.count()

    async def ask(self, count, over_seconds=0):
        outcomes, began = [], time.time() - over_seconds
        for _ in range(count // 20):
            outcomes += await asyncio.gather(*(self._ask() for _ in range(20)))
        for number, outcome in enumerate(outcomes if over_seconds else ()):
            outcome["at"] = datetime.fromtimestamp(began + over_seconds * number / count, UTC).isoformat()
        assert (await self._served.feedback(outcomes))[0] == 202

    async def _ask(self):
        response = await self._served.chat(f"user-{next(self._numbers)}")
        answer = (await response.json())["choices"][0]["message"]["content"]
        return {"id": response.headers["X-Splitvane-Id"], "metric": "task_success", "value": "30 days" in answer}


def agent(useful, useless):
    answers = itertools.cycle(["Refunds take 30 days."] * useful + ["Nothing is on file about that."] * useless)
    return lambda seen: next(answers)


async def query(http, prometheus, expression):
    with suppress(aiohttp.ClientConnectionError):
        async with http.get(f"{prometheus}/api/v1/query", params={"query": expression}) as response:
            assert response.status in (200, 503), await response.text()
            return response.ok and (await response.json())["data"]["result"]


def dashboard_queries():
    values = {"$experiment": ".*", "$metric": "(task_success|thumbs)", "$__rate_interval": "1m"}
    for panel in DASHBOARD["panels"]:
        yield from (re.sub(r"\$\w+", lambda name: values[name[0]], each["expr"]) for each in panel.get("targets", ()))
    for variable in DASHBOARD["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield f'count by ({found[2]}) (label_replace({found[1]}, "series", "$1", "__name__", "(.*)"))'


async def test_a_silent_fall_pages_through_prometheus_and_alertmanager_and_resolves(tmp_path):
    def paged(status):
        alerts = (alert for message in pager.received for alert in message["alerts"])
        return [each for each in alerts if each["status"] == status]

    async with (
        mock_upstream() as upstream,
        receiver() as pager,
        receiver() as hook,
        serving(
            tmp_path / "served",
            upstream.url,
            WATCHED,
            env={"HOOK": hook.url, "SPLITVANE_METRICS_TOKEN": "for-prometheus"},
        ) as served,
    ):
        with prometheus_and_alertmanager(tmp_path, served.admin.removeprefix("http://"), pager.url) as prometheus:
            users, upstream.answer = Users(served), agent(21, 4)
            await users.ask(1200, over_seconds=2 * DAY)
            await eventually(lambda: query(served.http, prometheus, 'splitvane_watches{state="learning"} == 2'), 60)
            assert not (await served.api("/api/report"))["alerts"]

            upstream.answer = agent(1, 2)
            await users.ask(300)
            (fired,) = await eventually(lambda: paged("firing"), 60)
            assert fired["labels"] == {
                "alertname": "SplitvaneDegradation",
                "metric": "task_success",
                "severity": "critical",
            }
            assert re.fullmatch(r"task_success got worse, from 0\.8\d* to 0\.\d+\.", fired["annotations"]["summary"])
            assert not await query(served.http, prometheus, 'splitvane_exchanges_total{result!="ok"} > 0')

            for expression in dashboard_queries():
                await eventually(lambda asked=expression: query(served.http, prometheus, asked))
            used = {*re.findall(r"splitvane_\w+", RULES.read_text())} - {
                "splitvane_replica_redis_up",
                "splitvane_replica_workers",
            }
            assert used <= {*re.findall(r"^\w+", await served.metrics(), re.MULTILINE)}

            upstream.answer = agent(1, 0)
            await users.ask(600)
            (resolved,) = await eventually(lambda: paged("resolved"), 60)
            assert resolved["fingerprint"] == fired["fingerprint"]

        await eventually(lambda: len(hook.received) == 2)
        assert [(each["name"], each["status"]) for each in hook.received] == [
            ("degradation", "firing"),
            ("degradation", "resolved"),
        ]
        command = [sys.executable, "-m", "splitvane", "accept", "task_success", "-c", served.config_path]
        said = await asyncio.to_thread(subprocess.check_output, command, text=True)
        assert said == "Today's level is the new normal for task_success.\n"
