"""A tab in real Chromium, which fails the test on any console error and on any request that leaves the page's site."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.needs import program

PATIENCE_MILLISECONDS = 60_000


@asynccontextmanager
async def browser_tab(site, *, expected=(), **options):
    """`expected` holds passages of the console errors that the test means to cause."""
    path, site, trouble = program("chromium", "chromium-browser", "google-chrome"), str(site), []
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    async with async_playwright() as playwright, await playwright.chromium.launch(executable_path=path) as browser:
        tab = await browser.new_page(base_url=site, **options)
        tab.set_default_timeout(PATIENCE_MILLISECONDS)
        tab.on("console", lambda said: trouble.append(said.text) if said.type in ("error", "warning") else None)
        tab.on("pageerror", lambda error: trouble.append(str(error)))
        tab.on("request", lambda sent: None if sent.url.startswith(site) else trouble.append(f"loaded {sent.url}"))
        yield tab
        assert [each for each in trouble if not any(passage in each for passage in expected)] == []


async def confirm(tab, label):
    await tab.get_by_role("button", name=label, exact=True).click()
    await tab.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()
