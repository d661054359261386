"""A tab in real Chromium, which fails the test on any console error and on any request that leaves the page's site."""

from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.needs import program

PATIENCE_MILLISECONDS = 60_000
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
IN_BROWSER = pytest.mark.asyncio(loop_scope="session")


@asynccontextmanager
async def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    async with async_playwright() as playwright, await playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@asynccontextmanager
async def tab_in(browser, site, *, expected=(), **options):
    """`expected` holds passages of the console errors that the test means to cause."""
    site, trouble = str(site), []
    async with await browser.new_context(base_url=site, **options) as context:
        tab = await context.new_page()
        tab.set_default_timeout(PATIENCE_MILLISECONDS)
        tab.on("console", lambda said: trouble.append(said.text) if said.type in ("error", "warning") else None)
        tab.on("pageerror", lambda error: trouble.append(str(error)))
        tab.on("request", lambda sent: None if sent.url.startswith(site) else trouble.append(f"loaded {sent.url}"))
        yield tab
        assert [each for each in trouble if not any(passage in each for passage in expected)] == []


@asynccontextmanager
async def browser_tab(site, **options):
    async with chromium() as browser, tab_in(browser, site, **options) as tab:
        yield tab


async def overflow(tab):
    """How far the page scrolls sideways."""
    return await tab.evaluate("() => document.documentElement.scrollWidth - innerWidth")


async def rate(tab, key):
    """Press a rating's key, after the time within which it would count as a double press."""
    await tab.wait_for_timeout(400)
    await tab.keyboard.press(key)


async def confirm(tab, label):
    await tab.get_by_role("button", name=label, exact=True).click()
    await tab.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()
