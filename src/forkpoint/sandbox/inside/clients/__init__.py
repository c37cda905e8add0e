"""What programs in a sandbox call tools with. These files are on their search paths.

A call is one connection to the port named in FORKPOINT_TOOLS, since bash can open nothing but TCP. The
request is five fields, each ended by a NUL: the token from FORKPOINT_TOOLS; a key that makes a repeated
request the same call, or nothing; then `tool`, a name and JSON, or `agent`, a type and a description.
The reply is a line, `text`, `json` or `error` and a length in bytes, and then that many bytes.
"""
