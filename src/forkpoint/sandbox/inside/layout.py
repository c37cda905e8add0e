"""Fixed facts about a sandbox, which the host needs too, on whatever system it runs."""

USER = 1000
WORKSPACE = "/workspace"
HINT = "/run/hint"
