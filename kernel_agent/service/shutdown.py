"""The request to stop, as a signal makes it."""

import asyncio


class Shutdown:
    """Whether the process has been asked to stop (`asked`), and to stop at once (`hurried`)."""

    def __init__(self) -> None:
        self.asked, self.hurried = asyncio.Event(), asyncio.Event()

    def ask(self) -> None:
        """Ask the process to stop. A second call ends the wait for runs to finish."""
        if self.asked.is_set():
            self.hurried.set()
        else:
            self.asked.set()
