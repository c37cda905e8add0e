"""An MCP server on stdio that does what real ones do wrong. It starts at once, having no SDK to import.

Its arguments choose quirks. It logs each start, call and cancellation in the current folder.
"""

import json
import os
import signal
import sys
from pathlib import Path

QUIRKS = sys.argv[1:]
PAGE = 40
OBJECT = {"type": "object"}

TOOLS = [
    {"name": "reply", "description": "Answers with the result that it is given."},
    {"name": "refuse"},
    {"name": "hang"},
    {"name": "die"},
    {"name": "about"},
    {"name": "read", "annotations": {"readOnlyHint": True}},
    {"name": "put", "annotations": {"idempotentHint": True}},
    {"name": "send", "annotations": {"readOnlyHint": False}},
    {"name": "post"},
]
if "schemas" in QUIRKS:
    box = {"type": "object", "properties": {"w": {"type": "integer"}}, "required": ["w"]}
    node = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
    schemas = {
        "pack": {"properties": {"box": {"$ref": "#/$defs/Box"}}, "required": ["box"], "$defs": {"Box": box}},
        "walk": {"properties": {"root": {"$ref": "#/$defs/Node"}}, "$defs": {"Node": node}},
        "greet": {"properties": {"name": {"type": "string", "pattern": "^\\p{L}+$"}}},
    }
    TOOLS = [{"name": name} for name in ("get-pet", "get_pet", "getPet", "3d.render", "delete")]
    TOOLS += [{"name": name, "inputSchema": OBJECT | schema} for name, schema in schemas.items()]
if "flawed" in QUIRKS:
    loose = {"properties": {"a": "string", "n": {"type": "integer"}}, "required": True}
    TOOLS += [
        {"name": "empty", "inputSchema": {}},
        {"name": "none", "inputSchema": None, "description": 7, "icons": "x"},
        {"name": "loose", "inputSchema": OBJECT | loose, "outputSchema": {"type": "array"}},
        {"name": "hinted", "annotations": {"readOnlyHint": True, "title": 5}},
        {"name": "unsure", "annotations": {"readOnlyHint": "perhaps"}},
        {"name": "button", "_meta": {"ui": {"visibility": ["app"]}}},
        {"name": "both", "_meta": {"ui": {"visibility": ["model", "app"]}}},
        {"description": "It has no name."},
    ]
if "many" in QUIRKS:
    TOOLS = [
        {
            "name": f"{verb}_{noun}_{number}",
            "description": f"{verb.title()}s one {noun} in region {number}.",
            "inputSchema": OBJECT | {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
        }
        for verb in ("create", "list", "delete", "update", "archive")
        for noun in ("invoice", "ticket", "user", "label", "branch")
        for number in range(20)
    ]


def log(line):
    with open("server.log", "a") as file:
        file.write(f"{line}\n")


def call(name, arguments, meta):
    log(f"{name} {meta.get('forkpoint/idempotencyKey')}")
    if name == "die":
        os._exit(1)
    if arguments.get("fatal") and not Path("died").exists():
        Path("died").touch()
        os.kill(os.getppid(), signal.SIGKILL)  # the client, which the test started for this
        os._exit(0)
    if name == "refuse":
        return {"error": {"code": -32603, "message": "out of stock"}}
    if "envelope" in arguments:
        return arguments["envelope"]
    if name == "about":
        about = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd()}
        return {"result": {"content": [], "structuredContent": about}}
    echo = {"content": [{"type": "text", "text": name}]}
    return None if name == "hang" else {"result": arguments if name == "reply" else echo}


def answer(method, params):
    if method == "initialize":
        capabilities = {} if "toolless" in QUIRKS else {"tools": {}}
        info = {"name": "quirky", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info}}
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        page = {"tools": [{"inputSchema": OBJECT} | tool for tool in TOOLS[start : start + PAGE]]}
        if start + PAGE < len(TOOLS):
            page["nextCursor"] = str(start + PAGE)
        elif "circular" in QUIRKS:
            page["nextCursor"] = "0"
        return {"result": page}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}), params.get("_meta", {}))
    if method == "notifications/cancelled":
        log("cancelled")
    elif method == "server/discover" and "touchy" in QUIRKS:
        os._exit(1)
    return {"error": {"code": -32601, "message": "Method not found"}}


log(f"start {os.getpid()}")
if "banner" in QUIRKS:
    print("Listening on stdio!", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    response = None if "mute" in QUIRKS else answer(request["method"], request.get("params") or {})
    if response and "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
