"""How often a search misses, and what a prompt costs, over the tools of real MCP servers."""

import importlib.resources
import tomllib
from pathlib import Path

from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from benchmarks.measure import Row, main
from benchmarks.search import catalogues
from forkpoint.agents import ScriptTool
from forkpoint.tools.catalog import Catalog
from forkpoint.tools.toolbox import Toolbox

NEEDS = tomllib.loads(Path(__file__).with_name("needs.toml").read_text(encoding="utf-8"))
PARTS = {"tuning": "used for tuning", "held_out": "held out"}


async def misses(tools):
    catalog, found = Catalog(Toolbox(tools)), []
    for part, needs in NEEDS.items():
        assert {name for right in needs.values() for name in right} <= {tool.name for tool in tools}
        missed = [
            need for need, right in needs.items() if not set(right) & set((await catalog.find(need))[:3])
        ]
        work = f"{len(needs)} needs {PARTS[part]}, over {len(tools)} tools: no right tool in the top three"
        found.append(Row(work, 100 * len(missed) / len(needs), "%", at_most=15))
    return found


async def prompts(tools):
    tokenizer = Tekkenizer.from_file(
        str(importlib.resources.files("mistral_common") / "data/tekken_240911.json")
    )

    def tokens(text):
        return len(tokenizer.encode(text, bos=False, eos=False))

    found = []
    for server in ("slack.", "files.", ""):
        chosen = [tool for tool in tools if tool.name.startswith(server)]
        for language, title in (("javascript", "JavaScript"), ("python", "Python")):
            async with ScriptTool(tools=chosen, language=language) as scripts:
                ours = tokens(scripts.instructions)
            whole = tokens(Catalog(Toolbox(chosen), language).signature(*(tool.name for tool in chosen)))
            work = f"Instructions for {len(chosen)} tools, in {title}"
            found.append(Row(work, ours, "tokens", "the whole signatures alone", whole))
    return found


async def rows():
    tools = await catalogues.listed()
    return [*await misses(tools), *await prompts(tools)]


if __name__ == "__main__":
    main(rows)
