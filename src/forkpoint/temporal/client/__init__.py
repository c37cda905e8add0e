"""The runs that `forkpoint worker` serves, as seen from outside."""
