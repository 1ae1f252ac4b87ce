"""The embedded store: one SQLite file, and one process that serves and works."""

import asyncio
import logging
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, event, select, update

from kernel_agent.errors import ConfigError
from kernel_agent.service.errors import StoreError
from kernel_agent.service.signals import QUEUE
from kernel_agent.service.store import migrations
from kernel_agent.service.store.base import RunHandler, RunStore, Transaction
from kernel_agent.service.store.tables import QUEUED, runs, workers

log = logging.getLogger(__name__)


class _Transaction(Transaction):
    """An SQLite transaction."""

    def serialize(self) -> None:
        """Do nothing, since all transactions run on one thread."""

    def enqueue(self, run_id: str, worker: str | None, *, first: bool = False) -> None:
        self.signal(QUEUE)

    def before_commit(self) -> None:
        """Do nothing, since every listener is in this process."""


class SqliteStore(RunStore):
    """A store in one file, which one process locks for itself."""

    def __init__(self, file: Path) -> None:
        engine = create_engine(URL.create("sqlite", database=str(file)), hide_parameters=True)
        super().__init__(engine, threads=1)
        self.label = str(file)
        self._lock = FileLock(file.with_suffix(".lock"), timeout=0, thread_local=False)

        @event.listens_for(engine, "connect")
        def configure(connection: Any, _: object) -> None:
            connection.isolation_level = None  # The driver would leave a migration half done.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")

        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    def _transaction(self, connection: Connection) -> Transaction:
        return _Transaction(connection)

    async def open(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise ConfigError(
                f"Another `kernel-agent serve` is using {self.label}. Stop it, or pass --folder. "
                "Several can share a PostgreSQL store."
            ) from None
        await self.do(_start)

    async def close(self) -> None:
        await super().close()
        self._lock.release()

    async def dispatch(self, worker: str, slots: int, handle: RunHandler) -> None:
        taken: dict[str, asyncio.Future[None]] = {}
        with self.signals.listening(QUEUE) as listener:
            while True:
                taken = {run_id: work for run_id, work in taken.items() if not work.done()}
                try:
                    free = slots - len(taken)
                    queued = await self.do(_oldest, free, list(taken)) if free else []
                    for run_id in queued:
                        taken[run_id] = asyncio.ensure_future(handle(run_id))
                        taken[run_id].add_done_callback(lambda _: listener.notify())
                except StoreError as error:
                    log.warning("%s", error)
                await listener.wait()

    async def repair_queue(self) -> None:
        """Do nothing, since the table of runs is itself the queue."""


def _start(tx: Transaction) -> None:
    migrations.upgrade(tx.connection)
    tx.run(update(workers).values(expires=0))  # We hold the lock, so any earlier one is dead.


def _oldest(tx: Transaction, limit: int, taken: list[str]) -> list[str]:
    queued = select(runs.c.id).where(runs.c.status == QUEUED, runs.c.id.not_in(taken))
    return tx.values(queued.order_by(runs.c.number).limit(limit))
