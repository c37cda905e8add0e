"""SQLite as the database under a store: one file, on a local disk, shared by any number of processes."""
