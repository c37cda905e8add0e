"""The languages that scripts are written in. No event loop, clock, randomness or threads.

The rest of forkpoint imports two modules from here: `protocol`, which says what a language does, and
`registry`, which finds one.
"""
