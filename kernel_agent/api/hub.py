"""Live sessions that outlast their clients: numbered events to resume from, and open questions."""

import asyncio
import itertools
import logging
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.api.internals import state_of
from kernel_agent.errors import ConfigError, KernelAgentError
from kernel_agent.events import Event, Question

log = logging.getLogger(__name__)

T = TypeVar("T")
Record = dict[str, Any]
"""An event as JSON, with its `type` and, once published, its `number`."""
_APPROVALS = ("allow", "always", "deny")


class BusyError(KernelAgentError):
    """The session is doing other work."""


class LiveSession:
    """A session that clients may join and leave, with its events kept as numbered records.

    It also publishes `work_started`, `work_finished` and `question_closed`.
    """

    def __init__(self, session: AsyncSession, *, kept: int = 10_000) -> None:
        self.id = uuid.uuid4().hex
        self.session = session
        self.number = 0
        """The number of the latest record."""
        self.closed = False
        self._records: deque[Record] = deque(maxlen=kept)
        self._published = asyncio.Event()
        self._open_questions: dict[str, tuple[Question, asyncio.Future[str]]] = {}
        self._work: asyncio.Task[Any] | None = None
        self._watchers = 0
        self._last_used = time.monotonic()
        state_of(session).responder = self._ask
        state_of(session).take_turn = self._take_turn
        session.subscribe(self.relay)

    def relay(self, event: Event) -> None:
        """Publish one of the session's events. Override this to publish another form."""
        self.publish(event.to_dict())

    def publish(self, record: Record) -> None:
        self.number += 1
        self._records.append({**record, "number": self.number})
        self._published.set()
        self._published = asyncio.Event()

    def since(self, number: int) -> list[Record] | None:
        """The records after that one. None if some of them are no longer kept."""
        missed = self.number - number
        if not 0 <= missed <= len(self._records):
            return None
        return list(itertools.islice(reversed(self._records), missed))[::-1]

    async def wait(self, number: int) -> None:
        """Wait until there is a record after that one, or the session is closed."""
        while self.number <= number and not self.closed:
            await self._published.wait()

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Count a client as connected, so that the session is not idle."""
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1
            self._last_used = time.monotonic()

    @property
    def busy(self) -> bool:
        return self._work is not None

    @property
    def idle_seconds(self) -> float | None:
        """How long the session has been unused. None while it works or has a client."""
        return None if self.busy or self._watchers else time.monotonic() - self._last_used

    def start(self, work: Callable[[], Awaitable[T]]) -> "asyncio.Task[T]":
        """Do work that goes on if the client leaves. Its failure is published, and raised."""
        if self.busy:
            raise BusyError("The session is busy. Wait for it, or stop it.")

        async def run() -> T:
            return await work()

        self._work = task = asyncio.create_task(run())
        task.add_done_callback(self._finish)
        self.publish({"type": "work_started"})
        return task

    async def _take_turn(self, prompt: str) -> None:
        while self._work is not None:
            await asyncio.wait([self._work])
        await asyncio.wait([self.start(lambda: self.session.ask(prompt))])

    def _finish(self, task: "asyncio.Task[Any]") -> None:
        self._work, self._last_used = None, time.monotonic()
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, KernelAgentError):
            log.error("A session's work failed", exc_info=error)
        mask = state_of(self.session).secrets.mask
        self.on_finished(None if error is None else mask(str(error) or type(error).__name__))

    def on_finished(self, error: str | None) -> None:
        self.publish({"type": "work_finished", "error": error})

    def interrupt(self) -> None:
        if self.session.busy:
            self.session.interrupt()
        elif self._work is not None:
            self._work.cancel()

    @property
    def questions(self) -> list[Question]:
        return [question for question, _ in self._open_questions.values()]

    async def _ask(self, question: Question) -> str:
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._open_questions[question.id] = question, answer
        try:
            return await answer
        finally:
            del self._open_questions[question.id]
            self.publish({"type": "question_closed", "id": question.id})

    def answer(self, question_id: str, text: str) -> None:
        """Answer an open question. The first client's answer counts, and none is published."""
        question, answer = self._open_questions.get(question_id, (None, None))
        if question is None or answer is None or answer.done():
            raise ConfigError("That question is no longer open.")
        if question.kind == "approval" and text not in _APPROVALS:
            raise ConfigError(f"Answer an approval with one of: {', '.join(_APPROVALS)}.")
        answer.set_result(text)

    async def close(self) -> None:
        try:
            await self.session.close()
        finally:
            if self._work is not None:
                self._work.cancel()
                await asyncio.wait([self._work])
            self.closed = True
            self._published.set()


LiveT = TypeVar("LiveT", bound=LiveSession)


class Hub(Generic[LiveT]):
    """The live sessions of one server, by id."""

    def __init__(self) -> None:
        self._live: dict[str, LiveT] = {}

    def __iter__(self) -> Iterator[LiveT]:
        return iter(tuple(self._live.values()))

    def add(self, live: LiveT) -> LiveT:
        self._live[live.id] = live
        return live

    def get(self, live_id: str) -> LiveT | None:
        return self._live.get(live_id)

    async def close(self, live: LiveT) -> None:
        if self._live.pop(live.id, None) is not None:
            try:
                await live.close()
            except Exception:  # The others must still be closed.
                log.exception("A session did not close cleanly")

    async def close_idle(self, seconds: float) -> None:
        for live in self:
            if (idle := live.idle_seconds) is not None and idle >= seconds:
                await self.close(live)

    async def close_all(self) -> None:
        await asyncio.gather(*map(self.close, self))
