"""The HTTP API and the inspector page, behind `forkpoint serve`. Only the routes are public.

A request passes `guard`, then a route in one of the `*_routes` modules. Routes hand work to
`forkpoint.runs` and to `sandboxes`, where it goes on whether or not the client stays. `watcher` follows the
store, whoever writes it.
"""

__all__: list[str] = []
