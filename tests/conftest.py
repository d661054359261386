"""Settings for every test: seeded property tests, a clean environment, and no skips in CI."""

import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in ("SPLITVANE_API_KEY", "SPLITVANE_ADMIN_TOKEN"):
    os.environ.pop(name, None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def small_key_index(monkeypatch):
    """A few rows are indexed as millions would be."""
    for name, value in {"UNINDEXED_ROWS": 5, "CHECK_SECONDS": 0, "SECTION_ROWS": 128, "PAGE_ENTRIES": 4}.items():
        monkeypatch.setattr(f"splitvane.store.key_index.{name}", value)


def pytest_terminal_summary(terminalreporter):
    if _forbidden_skips(terminalreporter):
        terminalreporter.write_line("CI allows no skipped tests.", red=True)


def pytest_sessionfinish(session):
    if _forbidden_skips(session.config.pluginmanager.get_plugin("terminalreporter")):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _forbidden_skips(reporter):
    return os.environ.get("CI") and reporter and reporter.stats.get("skipped")
