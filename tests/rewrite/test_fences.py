"""Scripts inside Markdown, and as files are really saved."""

import pytest

from forkpoint.languages.javascript.source.rewrite import SourceError, rewrite


@pytest.mark.parametrize(
    "source",
    [
        "```js\n6 * 7\n```",
        "```\n6 * 7\n```\n",
        "\n```TypeScript title=a.ts\n6 * (7 as number)\n```",
        "```anything\n6 * 7\n```",
        "~~~js\n6 * 7\n~~~",
        "````js\n6 * 7\n````",
        "1. Run it:\n   ```js\n   6 * 7\n   ```",
        "Here:\n```js\n6 * 7\n```",
        "I'll use `a` on src/*.js:\n```js\nconst a = 6\n```\n"
        "Then:\n```js\n[a * 7][0]\n```\nIt gives:\n```\n42!\n```",
        "```js\n6 * 7",
        "```js\n6 * 7```",
        "6 * 7\n```",
        "```js 6 * 7```",
        "```6 * 7```",
        "```js\n/*\n```\n*/\n6 * 7\n```",
        "/*\n```js\n1\n```\n*/\n6 * 7",
        "~~~-43",
        "\ufeff```js\r\nconst a = 6\r\na * 7\r\n```\r\n",
        "const a = 6\ra * 7",
        "#!/usr/bin/env node\n6 * 7",
        "```js\n#!/usr/bin/env node\n6 * 7\n```",
    ],
    ids=ascii,
)
async def test_the_code_is_found(repl, source):
    assert await repl.value(source) == 42


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("```js\n`a\n\\`\\`\\`\nb`\n```", "a\n```\nb"),
        ("`\n~~~\n1\n~~~\n`", "\n~~~\n1\n~~~\n"),
        ("'```js'", "```js"),
        ("  ```js\n  `a\n    b`\n  ```", "a\n  b"),
        ("`a\r\nb`", "a\nb"),
    ],
)
async def test_text_survives(repl, source, expected):
    assert await repl.value(source) == expected


def test_a_fence_inside_a_template_is_not_taken_for_the_script():
    with pytest.raises(SourceError):
        rewrite("const page = `\n```js\nran = 1\n```\n`")


async def test_errors_have_the_lines_of_the_whole_text(repl):
    assert ":5:" in (await repl.outcome("Try:\r\n\r\n```js\r\nnull.x\r\n```"))["stack"]
    with pytest.raises(SourceError) as caught:
        rewrite("Try:\n\n  ```js\n  f(1 2)\n  ```")
    assert (caught.value.line, caught.value.column) == (4, 7)
