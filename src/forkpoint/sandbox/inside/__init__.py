"""The programs that run in a sandbox's namespaces.

They are loaded as a package of their own, `_forkpoint`, so they import only each other and the
standard library, and the ones that the user's Python runs keep to Python 3.9.

    keeper                 one for a sandbox and all its branches; trusted; owns the file layers
    |- commands            for each sandbox, pid 1 of the namespace in which `execute` runs
    `- pid 1 - worker      the persistent Python process, in a PID namespace of its own
        `- template        a frozen copy of the worker
            `- pid 1 - worker    a branch, in namespaces nested in its parent's

The kernel puts a forked process only in its parent's PID namespace or below it, so workers nest,
and Landlock walls each off from the branches below it when that costs it nothing.
Commands need no such inheritance: the keeper starts them side by side, out of each other's sight.
"""
