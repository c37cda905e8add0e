"""Every example in the README and the docs runs, and every link leads somewhere."""

import asyncio
import os
import re
import sys
import tomllib

import pytest

from forkpoint import Interpreter
from tests.docs.pages import PAGES, ROOT
from tests.needs import require
from tests.sandbox.support import require_isolation
from tests.temporal.harness import required_server

FILE = re.compile(r"(#|//) \w+\.(py|js)\n")


def blocks(language):
    """Less those that begin with a file's name: the test of their page runs them with its commands."""
    return [
        pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")
        for page, tokens in PAGES.items()
        for token in tokens
        if token.type == "fence" and token.info == language and not FILE.match(token.content)
    ]


async def run_python(code, folder, **environment):
    (folder / "example.py").write_text(code, encoding="utf-8")
    process = await asyncio.create_subprocess_exec(
        sys.executable, "example.py", cwd=folder, env=os.environ | environment, stderr=asyncio.subprocess.PIPE
    )
    try:
        _, errors = await asyncio.wait_for(process.communicate(), 150)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, errors.decode()


@pytest.mark.parametrize("code", blocks("python"))
async def test_python(code, tmp_path):
    if re.search(r"Sandbox(Backend)?\(", code):
        require_isolation()
    if "git init" in code:
        require("git")
    if "temporalio" in code:
        async with required_server() as address:
            await run_python(code, tmp_path, TEMPORAL_ADDRESS=address)
    else:
        await run_python(code, tmp_path)


@pytest.mark.parametrize("code", blocks("js"))
async def test_javascript_gives_the_reply_in_its_last_comment(code):
    async with Interpreter() as js:
        assert str(await js.run(code)) == code.rpartition("// ")[2].strip()


def anchors(page):
    tokens = PAGES[page]
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    inline = [child for token in PAGES[page] for child in token.children or ()]
    for link in filter(None, (token.attrs.get("href") or token.attrs.get("src") for token in inline)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in readme] == ["README.md"]


def test_the_site_s_menu_lists_every_page():
    menu = str(tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"])
    assert [page.name for page in PAGES if repr(page.name) not in menu] == ["README.md"]
