"""The request to stop, as a signal makes it."""

import asyncio


class Shutdown:
    def __init__(self) -> None:
        self.asked, self.hurried = asyncio.Event(), asyncio.Event()

    def ask(self) -> None:
        """A second call stops the wait for runs to finish."""
        (self.hurried if self.asked.is_set() else self.asked).set()
