"""The languages that scripts are written in. No I/O, clock, randomness or threads."""
