import pytest

from tests.terminal.driver import Terminal


@pytest.fixture
def terminal(work):
    """Opens terminals, and ends any that a failed test leaves running."""
    opened = []

    def open_one(*arguments, **options):
        opened.append(Terminal(*arguments, **options))
        return opened[-1]

    yield open_one
    for one in opened:
        one.child.close(force=True)
