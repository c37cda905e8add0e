"""The script tool of an agent, and the calls that its scripts make."""
