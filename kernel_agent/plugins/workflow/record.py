"""What is stored of one run. Each change is on disk before anything depends on it.

run:ID            the definition, the inputs and the folder
state:ID:STEP     how far a step got. It is written only under the run's lock.
output:ID:STEP    a finished step's output
verdict:ID:STEP   a person's answer to a review, which any process may write
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from kernel_agent import KernelAgentError
from kernel_agent.plugin import Host
from kernel_agent.plugins.workflow import graph

FORMAT = 1
T = TypeVar("T")


class BusyError(KernelAgentError):
    """Another session is running it."""


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Run blocking work on a thread.

    If cancelled, this waits for the work, so that no write happens after the run's lock is
    released.
    """
    task = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


class WorkflowRecord:
    """The stored state of one run.

    The methods that are not `async` block, and so does the constructor.
    """

    def __init__(self, host: Host, id: str) -> None:
        self.id, self._storage = id, host.storage
        self.load()
        self._lock_file = host.folder / f"{id}.lock"

    def load(self) -> None:
        if (head := self._storage.get(f"run:{self.id}")) is None:
            raise LookupError(f"There is no workflow run {self.id!r}. /workflow lists them.")
        if head["format"] > FORMAT:
            raise KernelAgentError(f"The run {self.id} needs a newer kernel-agent. Upgrade it.")
        self.head: dict[str, Any] = head
        self.graph = graph.parse(head["definition"])
        self.states: dict[str, dict[str, Any]] = {
            name: self.get("state", name) or {"status": "pending"} for name in self.graph.steps
        }

    def get(self, kind: str, step: str) -> Any:
        return self._storage.get(f"{kind}:{self.id}:{step}")

    def put(self, kind: str, step: str, value: Any) -> None:
        self._storage[f"{kind}:{self.id}:{step}"] = value

    def status(self, step: str) -> str:
        return str(self.states[step]["status"])

    def is_ready(self, step: str) -> bool:
        needs = self.graph.steps[step].needs
        return all(self.status(need) in ("done", "skipped") for need in needs)

    async def mark(self, step: str, status: str, **more: Any) -> None:
        state = {"notebook": self.states[step].get("notebook"), "status": status, **more}
        await in_thread(self.put, "state", step, state)
        self.states[step] = state

    async def finish(self, step: str, output: Any, status: str = "done") -> None:
        await in_thread(self.put, "output", step, output)
        await self.mark(step, status)

    def clear(self, step: str) -> None:
        for kind in ("verdict", "state", "output"):
            self._storage.pop(f"{kind}:{self.id}:{step}", None)

    def replace(self, head: dict[str, Any]) -> None:
        self._storage[f"run:{self.id}"] = head
        self.load()

    def forget(self) -> None:
        del self._storage[f"run:{self.id}"]
        for key in [key for key in self._storage if key.split(":")[1:2] == [self.id]]:
            del self._storage[key]

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Hold the run's lock, which the system releases if this process dies."""
        lock = FileLock(self._lock_file, blocking=False)
        for _ in range(20):  # Whoever looks at a run holds its lock for a moment.
            with suppress(Timeout):
                lock.acquire()
                break
            await asyncio.sleep(0.05)
        else:
            raise BusyError(f"The run {self.id} is going on in another session.")
        try:
            await in_thread(self.load)
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        try:
            with FileLock(self._lock_file, blocking=False):
                return False
        except Timeout:
            return True
