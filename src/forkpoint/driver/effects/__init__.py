"""What can be done to a run as a whole: preview it, commit it, revert it, export it and replay it."""
