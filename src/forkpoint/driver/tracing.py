"""OpenTelemetry spans for scripts and calls. Only live work passes through here, so replay emits none."""

import contextlib
import sys
from typing import Any

from forkpoint.driver.world import World

NO_SPAN = contextlib.nullcontext()


def tracer(world: World) -> Any:
    """None unless the application has set up a provider. OpenTelemetry is never imported from here."""
    trace = sys.modules.get("opentelemetry.trace")
    # A host that replays this code would emit each span again. Temporal traces its own activities.
    if trace is None or world.deterministic:
        return None
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return provider.get_tracer("forkpoint")


def span(tracer: Any, name: str, attributes: dict[str, str]) -> contextlib.AbstractContextManager[Any]:
    """Arguments, results and messages are left out: they may be private."""
    started: contextlib.AbstractContextManager[Any] = tracer.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    )
    return started


def mark_failed(span: Any, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)
