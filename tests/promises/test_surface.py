from tests.promises import surface


def test_nothing_that_was_promised_has_gone_or_changed():
    assert sorted(surface.recorded() - surface.current()) == []


def test_nothing_is_promised_by_accident():
    """If these are meant to be public for ever, run `python -m tests.promises.surface`."""
    assert sorted(surface.current() - surface.recorded()) == []
