"""The HTTP API and the inspector page, behind `forkpoint serve`. Only the routes are public.

A request passes `guard`, then a route in `run_routes` or `sandbox_routes`. Routes hand work to `runs` and
`sandboxes`, where it goes on whether or not the client stays. `views` and `watcher` read the store, whoever
writes it.
"""

__all__: list[str] = []
