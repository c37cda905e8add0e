"""The `forkpoint` command. Nothing here is for importing, apart from the entry point."""

from forkpoint.cli.app import main

__all__ = ["main"]
