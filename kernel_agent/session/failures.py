"""Run every step that ends a turn or a session, even when an earlier step fails."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernel_agent.events import Emit, Notice

log = logging.getLogger(__name__)


class Failures:
    """Collects the errors of independent steps.

    The first error is kept for the caller to raise once all steps have run. Only one can be
    raised, so each later error is shown as a warning. All of them are logged.
    """

    def __init__(self, emit: Emit, mask: Callable[[str], str]) -> None:
        self.first: Exception | None = None
        self._emit, self._mask = emit, mask

    @contextmanager
    def collect(self, step: str) -> Iterator[None]:
        """Record an error of the block, and go on. `step` completes "... failed"."""
        try:
            yield
        except Exception as error:
            log.exception("%s failed", step)
            if self.first is None:
                self.first = error
            elif repr(error) != repr(self.first):  # One cause often makes several steps fail.
                text = f"{step} failed: {str(error) or type(error).__name__}"
                self._emit(Notice(self._mask(text), "warning"))

    def raise_first(self) -> None:
        if self.first is not None:
            raise self.first
