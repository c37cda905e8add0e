"""The JavaScript machine, its runtimes and its snapshots. No I/O, clock, randomness or threads."""
