"""The README and the docs, parsed."""

import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {
    page: MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def fenced(name, *languages):
    [tokens] = [tokens for page, tokens in PAGES.items() if page.name == name]
    return [token.content for token in tokens if token.type == "fence" and token.info in languages]


def commands(name):
    """The words of each command in a page's `sh` blocks."""
    lines = "".join(fenced(name, "sh")).replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]
