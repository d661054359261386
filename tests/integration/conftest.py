"""One Chromium for all tests. Those that use it run in the session's event loop, by the mark `IN_BROWSER`."""

from contextlib import asynccontextmanager

import pytest
import pytest_asyncio

from tests.support.browser import chromium, tab_in
from tests.support.hub import TWO_ARMS, local_hub


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
def dashboard(browser, tmp_path):
    """Opens a hub on a config, and a tab on its dashboard."""

    @asynccontextmanager
    async def opened(text=TWO_ARMS, **options):
        async with local_hub(tmp_path, text) as hub, tab_in(browser, hub.client.make_url("/"), **options) as tab:
            yield hub, tab

    return opened
