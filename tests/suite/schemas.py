"""Tools that have only a JSON Schema, with the oddities of those found in the wild.

Run as a program, this is the MCP server that has them. It imports nothing slow, so that each worker can start
one.
"""

import json
import sys

CONFIG = {"mcpServers": {"odd": {"command": sys.executable, "args": ["-I", "-S", __file__]}}}


def _taking(**properties):
    return {"type": "object", "properties": properties}


SCHEMAS = {
    "nullable": _taking(note={"type": "string", "nullable": True}),
    "cents": _taking(amount={"type": "number", "multipleOf": 0.01}),
    # As draft 4 has it, without saying so.
    "positive": _taking(n={"type": "number", "minimum": 0, "exclusiveMinimum": True}),
    # Python's `re` cannot compile this pattern.
    "letters": _taking(word={"type": "string", "pattern": r"^\p{L}+$"}),
    "tree": _taking(root={"$ref": "#/$defs/node"})
    | {"$defs": {"node": _taking(children={"type": "array", "items": {"$ref": "#/$defs/node"}})}},
    "pack": _taking(box={"$ref": "#/$defs/box"})
    | {"required": ["box"], "$defs": {"box": _taking(w={"type": "integer"})}},
    "purge": _taking(dry_run={"type": "boolean"}, scope=_taking(older_than={"type": "integer"})),
    "inviting": _taking(name={"type": "string"}) | {"additionalProperties": True},
}
"""Each tool returns its arguments."""


def _result(method, params):
    match method:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
            return {"protocolVersion": "2025-06-18", **about}
        case "tools/list":
            return {"tools": [{"name": name, "inputSchema": schema} for name, schema in SCHEMAS.items()]}
        case "tools/call":
            return {"content": [], "structuredContent": params["arguments"]}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = _result(request["method"], request.get("params"))
            outcome = (
                {"result": result} if result else {"error": {"code": -32601, "message": "Unknown method"}}
            )
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
