"""The editable source of the next JavaScript runtime. See `languages/sources.py`."""
