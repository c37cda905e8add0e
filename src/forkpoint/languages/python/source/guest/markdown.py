"""Finds the code in Markdown. What is not code is blanked, so that lines stay where they were."""

import re
import textwrap

_TAGS = {"python", "python3", "py", "py3", "ipython"}
_OPENING = re.compile(r"\s*(`{3,}|~{3,})\s*\{?(\w*)")


def code_in(text: str) -> str:
    """Beside blocks of Python, others show output or commands. Text without a fence is all code."""
    lines = text.split("\n")
    blocks = _blocks(lines)
    if len(blocks) == 1 and not blocks[0][0] and not "".join(lines[blocks[0][1] :]).strip():
        blocks = [("", 0, blocks[0][1] - 1)]  # only the closing fence was sent
    chosen = (
        [each for each in blocks if each[0] in _TAGS] or [each for each in blocks if not each[0]] or blocks
    )
    kept = [""] * len(lines)
    for _, start, end in chosen or [("", 0, len(lines))]:
        if start < end:
            kept[start:end] = textwrap.dedent("\n".join(lines[start:end])).split("\n")
    return "\n".join(kept)


def _blocks(lines: list[str]) -> list[tuple[str, int, int]]:
    """Each block's tag, and the range of its lines. A fence that shares a line with code is taken off it."""
    blocks, fence = [], None
    for index, line in enumerate(lines):
        if fence is None:
            if opening := _OPENING.match(line):
                fence, tag, start = opening[1], opening[2].lower(), index + 1
                if line[opening.end() :].rstrip().endswith(fence):
                    code = line[opening.end() if tag in _TAGS else opening.end(1) :]
                    lines[index] = code.strip().removesuffix(fence)
                    blocks.append((tag if tag in _TAGS else "", index, index + 1))
                    fence = None
        elif line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            blocks.append((tag, start, index))
            fence = None
    if fence:
        last = max(index for index, line in enumerate(lines) if line.strip())
        lines[last] = lines[last].rstrip().removesuffix(fence)
        blocks.append((tag, start, len(lines)))
    return blocks
