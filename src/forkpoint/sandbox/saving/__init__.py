"""A sandbox's files on disk.

Files are cut into pieces, and pieces and folders are stored as *objects*, each named by the hash of its
content. A folder's object names those of its contents, so one hash, the *root*, stands for all the files at
one moment, and two moments share all that they have in common.

`objects` keeps them in SQLite, and `trees` turns a sandbox's files into objects and back. `files` is one
saved sandbox in a file of its own; `versions` is a folder with the history of many threads.
"""
