"""Fixed facts about a sandbox, which the host needs too, on whatever system it runs."""

USER = 1000
WORKSPACE = "/workspace"
HINT = "/run/hint"

# What a saved sandbox may hold.
LONGEST_PATH = 4000
DEEPEST_FOLDER = 200
