"""Python, on CPython."""
