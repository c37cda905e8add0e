"""Postgres as the database under a store, for several machines to share. It needs the `postgres` extra."""
