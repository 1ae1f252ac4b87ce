"""What a program may rely on is pinned, and stays."""

from tests import surface


def test_nothing_public_has_gone_or_changed():
    assert sorted(surface.pinned() - surface.current()) == []


def test_all_that_is_public_is_pinned():
    """If these are meant to be public for good, run `python -m tests.surface`."""
    assert sorted(surface.current() - surface.pinned()) == []
