"""A worker's life: hold a lease, take runs, clear up after dead workers, and drain."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from kernel_agent.errors import KernelAgentError
from kernel_agent.service import frameworks
from kernel_agent.service.deployment import Deployment
from kernel_agent.service.errors import StoreError
from kernel_agent.service.shutdown import Shutdown
from kernel_agent.service.signals import orders_for
from kernel_agent.service.store import leases
from kernel_agent.service.store.base import RunStore
from kernel_agent.service.worker.attempt import RunAttempt
from kernel_agent.service.worker.confinement import settings_for_runs
from kernel_agent.service.worker.gateway_kernels import Orphans
from kernel_agent.service.worker.recorder import insist
from kernel_agent.service.worker.run_session import WorkerContext
from kernel_agent.service.worker.session_pool import SessionPool

log = logging.getLogger(__name__)

_CLEAR_OUT_SECONDS = 600
_HAND_BACK_SECONDS = 30


async def work(deployment: Deployment, store: RunStore, shutdown: Shutdown) -> None:
    """A worker that was given up for dead drops all that it has, and starts as a new one."""
    loaded, framework = settings_for_runs(deployment), frameworks.find(deployment)
    while not shutdown.asked.is_set():
        site = WorkerContext(deployment, loaded, framework, store, uuid.uuid4().hex[:12])
        try:
            await store.do(leases.register, site.worker, deployment.service.lease)
        except StoreError as error:
            log.warning("%s", error)
            await asyncio.sleep(1)
        else:
            await _Worker(site, shutdown).live()


async def _first_of(*waits: Awaitable[object], timeout: float | None = None) -> None:
    """Tasks among them go on."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task, wait in zip(tasks, waits, strict=True):
            if task is not wait:
                task.cancel()


class _Worker:
    def __init__(self, site: WorkerContext, shutdown: Shutdown) -> None:
        self._site, self._store, self._shutdown = site, site.store, shutdown
        self._service, settings = site.deployment.service, site.loaded.settings
        self._stations = SessionPool(site)
        self._orphans = Orphans(settings, site.store) if settings.gateway.url else None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._attempts: dict[RunAttempt, asyncio.Event] = {}
        """Each event is set once its attempt no longer takes up a slot."""
        self._trust_from = 0.0
        self._is_taking = True

    async def live(self) -> None:
        site, lease = self._site, self._service.lease
        heart = asyncio.create_task(self._beat())
        with suppress(StoreError):
            await self._mend()  # Runs that were begun go before those that were not.
        chores = [
            asyncio.create_task(
                self._store.deal(site.worker, self._service.concurrency, self._take)
            ),
            asyncio.create_task(self._every(min(lease / 3, 5), self._mend)),
            asyncio.create_task(self._every(min(lease / 3, 5), self._search_orphans)),
            asyncio.create_task(self._every(1, self._stations.tidy, orders_for(site.worker))),
            asyncio.create_task(self._every(_CLEAR_OUT_SECONDS, self._stations.clear_out)),
        ]
        try:
            self._stations.warm_up()
            log.info("Worker %s is ready", site.worker)
            await _first_of(heart, chores[0], self._shutdown.asked.wait())
            self._is_taking = False
            for chore in chores:
                chore.cancel()
            self._stations.cool_down()
            await self._drain(heart)
        finally:
            for task in (*chores, *self._tasks.values()):
                task.cancel()
            await asyncio.gather(*chores, *self._tasks.values(), return_exceptions=True)
            await self._stations.close()
            heart.cancel()
            with suppress(KernelAgentError):
                await self._store.do(leases.resign, site.worker)
                await self._store.do(leases.reap, self._service.max_attempts)
                await self._end_orphans()
            if self._orphans is not None:
                await self._orphans.close()
        if not chores[0].cancelled():
            chores[0].result()

    async def _drain(self, heart: "asyncio.Task[None]") -> None:
        deadline = time.monotonic() + self._service.drain
        if self._tasks and not heart.done():
            log.info("Runs under way get %g s to finish", self._service.drain)
        while self._tasks and not heart.done():
            if self._shutdown.hurried.is_set():
                deadline = min(deadline, time.monotonic())
            if (late := time.monotonic() - deadline) > _HAND_BACK_SECONDS:
                return
            for attempt in self._attempts:
                # Our own agent can ask again elsewhere. Another's can't, so it gets the time.
                if late >= 0 or (attempt.is_waiting and self._site.framework is None):
                    attempt.interrupt()
            await _first_of(heart, *self._tasks.values(), timeout=0.1)

    async def _beat(self) -> None:
        """Returns when the lease is lost."""
        lease, worker = self._service.lease, self._site.worker
        with suppress(TimeoutError):
            async with asyncio.timeout(lease) as held:
                while True:
                    await asyncio.sleep(lease / 4)
                    asked = asyncio.get_running_loop().time()
                    try:
                        if not await self._store.do(leases.renew, worker, lease):
                            break
                        held.reschedule(asked + lease)
                    except StoreError:
                        # The others may have been cut off too, and need time to be heard again.
                        self._trust_from = time.monotonic() + lease / 2
        log.warning("Worker %s has lost its lease, and gives up its runs", worker)

    async def _every(
        self, seconds: float, chore: Callable[[], Awaitable[None]], key: str = ""
    ) -> None:
        with self._store.signals.listening(key) as bell:
            while True:
                try:
                    await chore()
                except Exception as error:
                    log.warning("%s", error, exc_info=not isinstance(error, KernelAgentError))
                await bell.wait(seconds)

    async def _mend(self) -> None:
        if time.monotonic() >= self._trust_from:
            if count := await self._store.do(leases.reap, self._service.max_attempts):
                log.warning("Took %d runs back from a worker that stopped answering", count)
            await self._store.mend_queue()

    async def _end_orphans(self) -> None:
        if self._orphans is not None:
            await self._orphans.end()

    async def _search_orphans(self) -> None:
        if self._orphans is not None:
            await self._orphans.end(search=True)

    async def _take(self, run_id: str) -> None:
        if self._is_taking and run_id not in self._tasks:
            free = asyncio.Event()
            self._tasks[run_id] = task = asyncio.create_task(self._attempt(run_id, free))
            task.add_done_callback(lambda _: self._tasks.pop(run_id))
            task.add_done_callback(lambda _: free.set())
            await free.wait()
        else:
            await asyncio.sleep(0.05)  # It is offered again while it is queued.

    async def _attempt(self, run_id: str, free: asyncio.Event) -> None:
        """A fault here must not leave the run with a living worker that has forgotten it."""
        claim = await insist(self._store, lambda tx: leases.claim(tx, run_id, self._site.worker))
        if claim is None:
            return
        attempt = RunAttempt(self._site, self._stations, claim, self._end_orphans, self._on_wait)
        self._attempts[attempt] = free
        try:
            await attempt.see_through()
        except Exception as error:
            log.exception("Run %s met a fault of ours", run_id)
            why, most = f"Its worker met a {type(error).__name__}.", self._service.max_attempts
            with suppress(KernelAgentError):
                await self._store.do(leases.hand_back, claim[0], why, most)
        finally:
            del self._attempts[attempt]

    def _on_wait(self, attempt: RunAttempt) -> None:
        if sum(free.is_set() for free in self._attempts.values()) < self._service.max_waiting:
            self._attempts[attempt].set()
