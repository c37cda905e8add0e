"""The script tool for any agent loop, with no framework."""
