"""Find the code in Markdown. What is not code is blanked, so that lines stay where they were."""

from dataclasses import dataclass

_SCRIPT_TAGS = frozenset(
    {"js", "javascript", "ts", "typescript", "jsx", "tsx", "mjs", "cjs", "mts", "node", "nodejs"}
)


@dataclass
class _Block:
    #: The indexes of the opening and the closing line. An unclosed block ends after the last line.
    start: int
    end: int
    marker: str
    tag: str


def readings(source: str) -> list[str]:
    """The texts that may be the script, in the order to try them."""
    if "```" not in source and "~~~" not in source:
        return [source]
    lines = source.split("\n")
    blocks = _blocks(lines)
    if not blocks:
        return [source]
    first, last = blocks[0], blocks[-1]
    # A fence inside a template or a comment is text, and what it holds must never run.
    if _ends_inside_literal("\n".join(lines[: first.start]), source):
        return [source]
    if len(blocks) == 1 and not "".join(lines[first.start :]).strip(first.marker + " \t"):
        return ["\n".join(lines[: first.start])]  # Only the closing fence was sent.
    found = [_keep(lines, _scripts(blocks))]
    if len(blocks) > 1 and _ends_inside_literal("\n".join(lines[first.start + 1 : first.end]), source):
        end = last.end if last.end < len(lines) else last.start
        found.append(_keep(lines, [_Block(first.start, end, first.marker, first.tag)]))
    # Tildes are operators too. So are backticks, but an empty template as a tag can only throw.
    return [source, *found] if first.marker[0] == "~" else found


def _ends_inside_literal(text: str, source: str) -> bool:
    in_template = (text.count("`") - text.count("\\`")) % 2 == 1
    return in_template or (text.rfind("/*") > text.rfind("*/") and source.count("*/") > text.count("*/"))


def _blocks(lines: list[str]) -> list[_Block]:
    blocks: list[_Block] = []
    current = None
    for index, line in enumerate(lines):
        text = line.strip()
        if current:
            if text.startswith(current.marker) and not text.strip(current.marker[0]):
                current.end = index
                current = None
        elif text.startswith(("```", "~~~")):
            rest = text.lstrip(text[0])
            marker = text[: len(text) - len(rest)]
            words = rest.lower().replace("{", " ").replace(":", " ").replace(",", " ").split()
            current = _Block(index, len(lines), marker, words[0] if words else "")
            blocks.append(current)
            if rest.endswith(marker):
                current.end = index
                current = None
    return blocks


def _scripts(blocks: list[_Block]) -> list[_Block]:
    """The blocks to run. Beside JavaScript, other blocks show output or commands."""
    tagged = [block for block in blocks if block.tag in _SCRIPT_TAGS]
    return tagged or [block for block in blocks if not block.tag] or blocks


def _keep(lines: list[str], blocks: list[_Block]) -> str:
    kept = [""] * len(lines)
    for block in blocks:
        opening = lines[block.start]
        indent = len(opening) - len(opening.lstrip())
        if block.start == block.end:
            start = indent + len(block.marker)
            if block.tag in _SCRIPT_TAGS:
                start = opening.lower().index(block.tag) + len(block.tag)
            kept[block.start] = " " * start + opening.rstrip().removesuffix(block.marker)[start:]
        else:
            kept[block.start + 1 : block.end] = _body(lines, block, indent)
        if block is not blocks[0]:
            kept[block.start] = ";" + kept[block.start][1:]
    return "\n".join(kept)


def _body(lines: list[str], block: _Block, indent: int) -> list[str]:
    body = lines[block.start + 1 : block.end]
    if block.end == len(lines):
        # The closing fence may share the last line of code.
        text = "\n".join(body)
        code = text.rstrip()
        if code.endswith(block.marker):
            body = (code.removesuffix(block.marker) + text[len(code) :]).split("\n")
    # A fence's indentation is not part of a template's text. Without templates, columns matter more.
    if indent and any("`" in line for line in body):
        return [line[:indent].lstrip() + line[indent:] for line in body]
    return body
