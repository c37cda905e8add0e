"""The languages that scripts are written in. No event loop, clock, randomness or threads.

The rest of forkpoint imports three modules from here: `protocol`, which says what a language does,
`registry`, which finds one, and `forms`, from which the search for tools reads a schema's fields.
"""
