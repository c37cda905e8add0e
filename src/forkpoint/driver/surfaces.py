"""What a script can call, as its language wants it described."""

import weakref

from forkpoint.journal import Surface
from forkpoint.languages.protocol import Runtime
from forkpoint.tools.toolbox import Toolbox

# Making a tool's schemas takes longer than running a script.
_described: weakref.WeakKeyDictionary[Toolbox, dict[str, Surface]] = weakref.WeakKeyDictionary()


def surface_of(toolbox: Toolbox, runtime: Runtime) -> Surface:
    known = _described.setdefault(toolbox, {})
    if runtime.id not in known:
        known[runtime.id] = runtime.describe(
            toolbox.surface, lambda name: tool.schemas() if (tool := toolbox.get(name)) else None
        )
    return known[runtime.id]
