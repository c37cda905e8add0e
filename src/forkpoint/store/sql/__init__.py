"""A store in SQL tables, written once for SQLite and Postgres. `database` says what each supplies."""
