"""OpenTelemetry spans for scripts and calls. Only live work passes through here, so replay emits none."""

import contextlib
import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from forkpoint import values
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.world import World
from forkpoint.journal import Outcome
from forkpoint.tools.tool import Attempt, CallPaused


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


@contextlib.contextmanager
def script_span(world: World, ledger: Ledger, run: str | None) -> Iterator[None]:
    """Around one stretch of a script, until it ends or pauses."""
    # Asking a paused script for its result again does nothing that is worth a span.
    if ledger.script is None or ledger.paused or (ours := tracer(world)) is None:
        yield
        return
    attributes = {"forkpoint.script.id": ledger.script.id} | ({"forkpoint.run.name": run} if run else {})
    with _span(ours, "run_script", attributes) as span:
        yield
        end = None if ledger.script else ledger.last_end
        status = "paused" if end is None else "error" if end.failure else "done"
        span.set_attribute("forkpoint.script.status", status)
        if end and end.failure:
            _mark_failed(span, end.failure.type)


async def traced_call(tracer: Any, attempt: Attempt, invoke: Callable[[], Awaitable[Outcome]]) -> Outcome:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": attempt.tool,
        "gen_ai.tool.call.id": attempt.key,
        "forkpoint.call.id": str(attempt.id),
    }
    with _span(tracer, f"execute_tool {attempt.tool}", attributes) as span:
        outcome = await invoke()
        if not outcome.ok:
            _mark_failed(span, values.decode(outcome.value)["name"])
        return outcome


@contextlib.contextmanager
def _span(tracer: Any, name: str, attributes: dict[str, str]) -> Iterator[Any]:
    """Arguments, results and messages are left out: they may be private."""
    # An exporter cannot encode a lone surrogate, and would drop the whole batch.
    attributes = {key: values.well_formed(text) for key, text in attributes.items()}
    with tracer.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        except CallPaused:
            raise
        except BaseException as error:
            _mark_failed(span, type(error).__name__)
            raise


def _mark_failed(span: Any, kind: str) -> None:
    span.set_attribute("error.type", values.well_formed(kind[:100]))
    span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)
