"""Real Chromium, kept from reaching anything but the server under test."""

import contextlib
import shutil
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from tests.server.process import TOKEN, missing

_OPTIONS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}


@contextlib.contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        missing("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OPTIONS)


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


def open_tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()
