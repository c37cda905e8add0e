"""The one owner of runs: finding, listing, deciding, forking and deleting them, wherever they are kept.

The commands, the HTTP server and the MCP server only translate. Start reading at `kinds`.
"""
