import json
import os
import subprocess
import sys

PROGRAM = """
import logging, structlog
from splitvane import logs
logs.configure()
try:
    raise ValueError("a private" + " answer")
except ValueError:
    structlog.get_logger().exception("job_failed", job="scoring")
logging.getLogger("aiohttp.server").error("Error handling request from %s", "sk-private")
for _ in range(1000):
    structlog.get_logger().warning("redis_down")
"""


def test_logs_are_json_keep_private_text_out_and_do_not_flood():
    printed = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    events = [json.loads(line) for line in printed.splitlines()]
    assert [event["event"] for event in events] == ["job_failed", "library_warning", "redis_down"]
    assert events[0]["error"] == "ValueError"
    assert "private" not in printed


def test_the_debug_level_adds_an_exceptions_message():
    env = os.environ | {"SPLITVANE_LOG_LEVEL": "DEBUG"}
    printed = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, env=env).stderr
    assert "ValueError: a private answer" in json.loads(printed.splitlines()[0])["exception"]
