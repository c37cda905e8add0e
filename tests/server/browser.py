"""Real Chromium, kept from reaching anything but the server under test."""

import contextlib
import os
import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.needs import missing
from tests.server.process import TOKEN, until

_OPTIONS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PATIENCE_MS = 60_000 if os.environ.get("CI") else 20_000
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}


@contextlib.contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        missing("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OPTIONS)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, since Playwright holds an event loop that async tests would meet."""
    expect.set_options(timeout=_PATIENCE_MS)
    with chromium() as started:
        yield started


@pytest.fixture
def tabs(browser):
    """Opens tabs. The test fails if a script throws, the policy is broken, or one loads from elsewhere."""
    problems = []

    def check(request):
        if TOKEN in request.url or not request.url.removeprefix("blob:").startswith("http://127.0.0.1:"):
            problems.append(request.url)

    with browser.new_context(viewport=DESKTOP) as context:
        context.set_default_timeout(_PATIENCE_MS)

        def open():
            page = context.new_page()
            page.on("pageerror", problems.append)
            page.on("dialog", problems.append)
            page.on(
                "console", lambda line: line.text.startswith("Failed to load") or problems.append(line.text)
            )
            page.on("request", check)
            return page

        yield open
    assert not problems


@pytest.fixture
def page(tabs):
    return tabs()


class Delay:
    """A slow network: the page's requests that match a pattern wait until they are let through."""

    def __init__(self, page, pattern):
        self._page, self._held, self._open = page, [], False
        page.route(
            re.compile(pattern), lambda route: route.continue_() if self._open else self._held.append(route)
        )

    def wait(self):
        until(lambda: self._page.wait_for_timeout(20) or self._held)

    def release(self):
        self._open = True
        for route in self._held:
            route.continue_()


def visit(page, server, run=None, token=TOKEN, **place):
    """`run` is a name or a path."""
    if run is not None:
        place["run"] = server.get(run)["name"] if run.startswith("/v1/") else run
    page.goto(f"{server.url}/#{urlencode({'token': token, **place}, doseq=True)}")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def shown(scope, label):
    return scope.get_by_role("group", name=label, exact=True)


def rows(scope, label):
    return scope.get_by_role("listbox", name=label, exact=True).get_by_role("option")


def call(page, id):
    """The row of a waiting call."""
    return page.get_by_role("article", name=f"Call {id}", exact=True)


def fields(scope):
    return scope.locator(".field")


def dialog(page):
    return page.get_by_role("dialog")


def notices(page):
    return page.get_by_role("log")


def open_tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()
