"""Wake whoever waits for a change in the store. A signal may be missed, so waiters also poll."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUEUE = "queue"
_POLL_SECONDS = 2.0


def news_of(run_id: str) -> str:
    """The key that clients of a run listen to."""
    return f"of:{run_id}"


def status_of(run_id: str) -> str:
    """The key of those who wait only for a run's status to change."""
    return f"status:{run_id}"


def orders_for(name: str) -> str:
    """The key that a worker listens to: its own, and one for each of its runs."""
    return f"for:{name}"


class Bell:
    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self.word: str | None = None
        """What came with a signal. This is how a password reaches its worker without the store."""

    def ring(self, word: str | None = None) -> None:
        self.word = self.word if word is None else word
        self._rung.set()

    async def wait(self, seconds: float = _POLL_SECONDS) -> None:
        """Returns at once if it has rung since the last wait."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        self._rung.clear()


class Signals:
    def __init__(self) -> None:
        self._bells: dict[str, set[Bell]] = {}

    @contextmanager
    def listening(self, key: str) -> Iterator[Bell]:
        bell = Bell()
        self._bells.setdefault(key, set()).add(bell)
        try:
            yield bell
        finally:
            self._bells[key].remove(bell)
            if not self._bells[key]:
                del self._bells[key]

    def ring(self, key: str, word: str | None = None) -> None:
        for bell in self._bells.get(key, ()):
            bell.ring(word)

    def ring_all(self) -> None:
        for key in self._bells:
            self.ring(key)
