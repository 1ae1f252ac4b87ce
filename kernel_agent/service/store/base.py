"""What SQLite and PostgreSQL each provide: transactions, signals and a queue."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine, Executable, RowMapping
from sqlalchemy.exc import DBAPIError

from kernel_agent.service.errors import StoreError
from kernel_agent.service.signals import Signals

P = ParamSpec("P")
T = TypeVar("T")
Row = RowMapping
Values = dict[str, Any]
"""A statement's parameters. Frequent statements are built once, since building one is slow."""
RunHandler = Callable[[str], Awaitable[None]]
"""Works on a run, and returns when the worker can take another."""
_DEADLOCK = "40P01"


class Transaction(ABC):
    """One database transaction, with the signals to send when it commits."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.signals: dict[str, str | None] = {}

    def run(self, statement: Executable, values: Values | list[Values] | None = None) -> int:
        """Execute a statement, and return how many rows it changed."""
        return self.connection.execute(statement, values).rowcount

    def one(self, statement: Executable, values: Values | None = None) -> Row | None:
        return self.connection.execute(statement, values).mappings().first()

    def all(self, statement: Executable) -> list[Row]:
        return list(self.connection.execute(statement).mappings())

    def value(self, statement: Executable) -> Any:
        return self.connection.scalar(statement)

    def values(self, statement: Executable) -> list[Any]:
        return list(self.connection.scalars(statement))

    def signal(self, key: str, payload: str | None = None) -> None:
        """Wake this key's listeners, if the transaction commits."""
        self.signals[key] = payload

    def clock(self) -> float:
        """The time by which leases are judged, the same for every worker."""
        return time.time()

    @abstractmethod
    def serialize(self) -> None:
        """Wait until every other transaction that has called this has ended."""

    @abstractmethod
    def enqueue(self, run_id: str, worker: str | None, *, first: bool = False) -> None:
        """Have a queued run offered to this worker, or to any. `first` gives it priority."""

    @abstractmethod
    def before_commit(self) -> None: ...


class RunStore(ABC):
    """The database of runs and chats, and the queue that hands runs to workers."""

    label: str
    """Says where the store is, with no secret."""

    def __init__(self, engine: Engine, threads: int) -> None:
        self._engine = engine
        self._threads = ThreadPoolExecutor(threads, "kernel-agent-store")
        self.signals = Signals()

    async def do(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do the work in one transaction, on a thread. Once begun, cancelling does not stop it."""
        loop = asyncio.get_running_loop()

        def transact() -> T:
            with self._engine.begin() as connection:
                transaction = self._transaction(connection)
                result = work(transaction, *args, **kwargs)
                transaction.before_commit()
            for key, payload in transaction.signals.items():
                loop.call_soon_threadsafe(self.signals.notify, key, payload)
            return result

        while True:
            try:
                return await loop.run_in_executor(self._threads, transact)
            except DBAPIError as error:
                if getattr(error.orig, "sqlstate", None) != _DEADLOCK:
                    cause = str(error.orig).strip().partition("\n")[0].rstrip(".")
                    raise StoreError(f"The run store ({self.label}) failed: {cause}.") from None

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)
        self._engine.dispose()

    @abstractmethod
    def _transaction(self, connection: Connection) -> Transaction: ...

    @abstractmethod
    async def open(self) -> None:
        """Install or upgrade the schema, and start to hear signals."""

    @abstractmethod
    async def dispatch(self, worker: str, slots: int, handle: RunHandler) -> None:
        """Offer queued runs to a worker, `slots` at a time, until cancelled."""

    @abstractmethod
    async def repair_queue(self) -> None:
        """Make sure that every queued run will be offered to some worker."""
