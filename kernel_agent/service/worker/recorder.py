"""Write a run's notebook, events and artifacts to the store. No cell runs before it is there."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from kernel_agent import events
from kernel_agent.errors import KernelError
from kernel_agent.events import CellStatus, Event
from kernel_agent.notebook import format
from kernel_agent.notebook.cells import clean
from kernel_agent.service.errors import FencedError, StoreError
from kernel_agent.service.store import artifacts, leases, notebooks, runs
from kernel_agent.service.store.artifacts import File
from kernel_agent.service.store.base import RunStore, Transaction
from kernel_agent.service.store.runs import Record
from kernel_agent.service.worker.files import Files
from kernel_agent.service.worker.run_session import RunSession
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

log = logging.getLogger(__name__)

T = TypeVar("T")
_GATHER_SECONDS = 0.1
_STREAMED = 100_000
"""Characters of one cell's output that become events. The notebook has the rest."""


async def insist(store: RunStore, work: Callable[[Transaction], T]) -> T:
    """Try until the store is back. A worker that can't reach it for a lease cancels its runs."""
    while True:
        try:
            return await store.do(work)
        except StoreError as error:
            log.warning("%s", error)
            await asyncio.sleep(1)


def storable(value: Any, mask: Callable[[str], str]) -> Any:
    """JSON with no secret, and no text that UTF-8 can't hold."""
    if isinstance(value, dict):
        return {key: storable(item, mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item, mask) for item in value]
    return clean(mask(value)) if isinstance(value, str) else value


async def store_as_running(
    state: SessionState, run: CellRun, save: Callable[[], Awaitable[None]]
) -> None:
    run.cell.note(status=CellStatus.RUNNING.value)
    state.notebook.changed(run.cell)
    try:
        await save()
    except BaseException:
        run.cell.note(status=CellStatus.PENDING.value)
        state.notebook.changed(run.cell)
        raise


class Recorder(Hook):
    """It must be the session's last hook."""

    def __init__(
        self, station: RunSession, store: RunStore, lease: leases.Lease, owner: str
    ) -> None:
        super().__init__(station.state)
        self._store, self._lease, self._owner, self._folder = store, lease, owner, station.folder
        self.files = Files(station, store, owner, lambda text: self.log(text, "warning"))
        notebook = self.state.notebook
        self._cells, self._length = notebook.cells, len(notebook.cells)
        self._edits = len(notebook.edits)
        self._records: list[Record] = []
        self._room = _STREAMED
        self._turn = asyncio.Lock()
        self._writes: set[asyncio.Task[None]] = set()
        self._soon: asyncio.TimerHandle | None = None

    def log(self, message: str, level: str) -> None:
        self._publish(runs.log_line(message, level))

    def on_event(self, event: Event) -> None:
        last = self._records[-1] if self._records else {}
        match event:
            case events.TurnStarted(prompt, cell_id):
                self._mark(cell_id)
                self._publish({"type": event.type, "prompt": prompt, "cell_id": cell_id})
            case events.CellStarted(cell_id, _, author):
                self._room = _STREAMED
                if author == "person":
                    self._mark(cell_id)
                self._publish(event.to_dict())
            case events.CellOutput(cell_id, {"output_type": "stream", "text": text} as output):
                if text := text[: self._room]:
                    self._room -= len(text)
                    self._publish(event.to_dict() | {"output": output | {"text": text}})
            case events.CellFinished(result):
                told = ("cell_id", "status", "text", "seconds", "changes")
                self._publish({"type": event.type} | {key: getattr(result, key) for key in told})
            case events.TextDelta(text) | events.ReasoningDelta(text):
                if last.get("type") == event.type:
                    last["text"] += text
                else:
                    self._publish(event.to_dict())
            case events.Notice(text, level):
                self.log(text, level)
            case events.ReplyFinished() | events.Retrying():
                self._publish(event.to_dict())

    def _mark(self, cell_id: str) -> None:
        """By this, the next attempt knows that the run has begun."""
        if (cell := self.state.notebook.get(cell_id)) is not None:
            cell.note(run=self._lease.run)
            self.state.notebook.changed(cell)

    def _publish(self, record: Record) -> None:
        self._records.append(record)
        if self._soon is None:
            self._soon = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._start_write)

    async def before_request(self) -> None:
        await self.collect()
        await self.save()

    async def before_cell(self, run: CellRun) -> None:
        await store_as_running(self.state, run, self.save)

    async def after_cell(self, run: CellRun) -> None:
        self.files.note(run)
        if run.status in (CellStatus.OK, CellStatus.ERROR):
            await self.collect()

    async def collect(self) -> None:
        """What can't be fetched now is tried again after the next cell."""
        with suppress(KernelError):
            while self.files.is_behind and self.state.kernel.alive:
                if changes := await self.files.next_changes():
                    await self.save(changes)

    async def save(self, files: Sequence[File] = (), *, announce: bool = True) -> None:
        """Raises `FencedError` if the run is another worker's by now."""
        await asyncio.shield(self._start_write(files, announce))

    def _start_write(
        self, files: Sequence[File] = (), announce: bool = True
    ) -> "asyncio.Task[None]":
        if self._soon is not None:
            self._soon.cancel()
            self._soon = None
        self._writes.add(task := asyncio.create_task(self._write(files, announce)))
        task.add_done_callback(self._after_write)
        return task

    def _after_write(self, task: "asyncio.Task[None]") -> None:
        self._writes.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, FencedError):
            log.error("Recording run %s failed", self._lease.run, exc_info=error)

    async def _write(self, files: Sequence[File], announce: bool) -> None:
        async with self._turn:
            notebook, mask = self.state.notebook, self.state.secrets.mask
            cells, edits = notebook.cells, len(notebook.edits)
            length, is_same_list = len(cells), cells is self._cells
            places = {*notebook.edits[self._edits :], *range(self._length * is_same_list, length)}
            changed = {at: format.encode_cell(cells[at]) for at in places if at < length}
            notebook.note(format=format.FORMAT)
            document = copy.deepcopy(notebook.document)
            kept = [file for file in files if announce and file.content is not None]
            news = [{"type": "artifact", "id": file.id, "name": file.name} for file in kept]
            records, self._records = storable([*self._records, *news], mask), []

            def write(tx: Transaction) -> None:
                run = leases.hold(tx, self._lease)
                if length:
                    notebooks.write(tx, self._owner, self._folder, document, changed, length)
                for file in files:
                    artifacts.put(tx, self._owner, run["id"], file)
                runs.change(tx, run, records)

            await insist(self._store, write)
            self._cells, self._length, self._edits = cells, length, edits

    def stop(self) -> None:
        for pending in (self._soon, *self._writes):
            if pending is not None:
                pending.cancel()
