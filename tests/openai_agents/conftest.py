import pytest
from agents import TracingProcessor, set_trace_processors


class _Recorder(TracingProcessor):
    def __init__(self):
        self.spans = []

    def on_span_end(self, span):
        self.spans.append(span)

    on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None


@pytest.fixture
def spans():
    set_trace_processors([recorder := _Recorder()])
    yield recorder.spans
    set_trace_processors([])
