"""Evaluate rewritten scripts as the bridge does, in the real engine."""

import json
from typing import Any

import quickjs_rs

from forkpoint.languages.javascript.source.rewrite import rewrite

_RUN = """
await (async (text, stringify) => {
  try {
    const [run, names] = (0, eval)(text);
    return stringify({value: await run(), names});
  } catch (error) {
    return stringify({error: error.name, message: error.message, stack: error.stack});
  }
})(%s, JSON.stringify)
"""


class Repl:
    def __init__(self, context: quickjs_rs.Context) -> None:
        self._context = context

    async def outcome(self, source: str) -> dict[str, Any]:
        return json.loads(await self._context.eval_async(_RUN % json.dumps(rewrite(source)), timeout=60))

    async def value(self, *sources: str) -> Any:
        """The last script's value. Earlier scripts may fail."""
        for source in sources:
            outcome = await self.outcome(source)
        assert "error" not in outcome, outcome
        return outcome.get("value")
