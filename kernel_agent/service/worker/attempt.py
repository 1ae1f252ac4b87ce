"""One worker's attempt at one run, from its claim to its end or its return to the queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial

from kernel_agent.config.secrets import Secrets
from kernel_agent.errors import KernelAgentError
from kernel_agent.kernels.gateway_api import UnreachableError
from kernel_agent.service.errors import FencedError, StoreError
from kernel_agent.service.signals import orders_for
from kernel_agent.service.store import leases, runs
from kernel_agent.service.store.base import Row
from kernel_agent.service.worker import answering
from kernel_agent.service.worker.answering import Outcome
from kernel_agent.service.worker.calls import RunCalls
from kernel_agent.service.worker.questions import Questions
from kernel_agent.service.worker.recorder import Recorder, insist, storable
from kernel_agent.service.worker.run_session import RunSession, WorkerContext
from kernel_agent.service.worker.session_pool import SessionPool
from kernel_agent.service.worker.sub_agents import SubAgents

log = logging.getLogger(__name__)

_LAST_FILES_SECONDS = 60


class RunAttempt:
    def __init__(
        self,
        site: WorkerContext,
        stations: SessionPool,
        claim: tuple[leases.Lease, Row],
        end_orphans: Callable[[], Awaitable[None]],
        on_wait: Callable[["RunAttempt"], None],
    ) -> None:
        self._site, self._store, self._stations = site, site.store, stations
        self._lease, self._run = claim
        self._end_orphans, self._on_wait = end_orphans, on_wait
        self._station: RunSession | None = None
        self._recorder: Recorder | None = None
        self._questions: Questions | None = None
        self._attached = ExitStack()
        self._ending: Outcome | None = None
        self._setback = ""
        """Why it can't be done just now, if that counts against the run."""
        self._work = asyncio.create_task(self._answer())
        self._is_stopping = False

    @property
    def is_waiting(self) -> bool:
        return self._questions is not None and self._questions.is_waiting

    def interrupt(self) -> None:
        """Unless a client has asked for its end, the run goes back in the queue."""
        if not self._is_stopping:
            self._is_stopping = True
            self._work.cancel()

    async def see_through(self) -> None:
        """Cancelling this gives the run up, with nothing more written."""
        watching = asyncio.create_task(self._watch())
        try:
            await asyncio.wait([self._work])
            await self._conclude(self._outcome() or self._ending)
        except FencedError as error:
            log.warning("%s", error)
        finally:
            watching.cancel()
            self.interrupt()
            await asyncio.gather(watching, self._work, return_exceptions=True)
            await self._leave(remove_folder=False)

    async def _watch(self) -> None:
        with self._store.signals.listening(orders_for(self._lease.run)) as bell:
            with suppress(FencedError):
                while self._ending is None:
                    await bell.wait()
                    with suppress(StoreError):
                        self._ending = (await self._store.do(leases.hold, self._lease))["ending"]
            self.interrupt()

    async def _answer(self) -> Outcome | None:
        run, is_resumed = self._run, self._lease.attempt > 1
        try:
            if is_resumed or run["chat"]:
                await self._end_orphans()  # An earlier kernel must not work on beside the new one.
            is_new = not is_resumed and not run["chat"]
            station = self._station = await self._stations.take(runs.owner_of(run), is_new=is_new)
            return await station.perform(partial(self._perform, station, self._attach(station)))
        except (UnreachableError, StoreError) as error:
            self._setback = str(error)
            await asyncio.sleep(min(2 ** run["losses"] * 2, 60))
            return None

    def _attach(self, station: RunSession) -> Recorder:
        state, store, undo = station.state, self._store, self._attached.callback
        station.keep_variables(self._run["chat"] is not None)
        self._recorder = recorder = Recorder(station, store, self._lease, runs.owner_of(self._run))
        self._questions = Questions(store, self._lease, recorder, lambda: self._on_wait(self))
        calls, sub_agents = RunCalls(recorder, store, self._run), SubAgents(recorder)
        state.hooks[:] = [calls, *state.hooks, sub_agents, recorder]
        state.responder = self._questions.ask
        undo(recorder.stop)
        for hook in (calls, sub_agents, recorder):
            undo(state.hooks.remove, hook)
        undo(station.subscribe(recorder.on_event))
        return recorder

    async def _perform(self, station: RunSession, recorder: Recorder) -> Outcome | None:
        state, framework = station.state, self._site.framework
        await state.ready()
        await recorder.files.deliver(is_resumed=self._lease.attempt > 1)
        if framework is None:
            return await answering.by_model(state, self._run)
        return await answering.by_framework(state, self._run, framework)

    def _outcome(self) -> Outcome | None:
        if self._work.cancelled():
            return None
        if (error := self._work.exception()) is None:
            return self._work.result()
        if isinstance(error, FencedError):
            raise error
        if isinstance(error, KernelAgentError):
            return answering.failure(str(error))
        log.error("Run %s failed", self._lease.run, exc_info=error)
        return answering.failure(f"{type(error).__name__}: {error}")

    async def _conclude(self, outcome: Outcome | None) -> None:
        service, lease, chat_id = self._site.deployment.service, self._lease, self._run["chat"]
        secrets = self._station.state.secrets if self._station else None
        mask = (secrets or Secrets(self._site.loaded.settings)).mask
        keep_folder = service.keep_folders
        if (recorder := self._recorder) is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_FILES_SECONDS):
                    await recorder.collect()
            await recorder.save()
            keep_folder |= recorder.files.left_behind
        if outcome is None:
            await self._leave(remove_folder=False)
            why = mask(self._setback) or "Its worker is shutting down."
            most = service.max_attempts if self._setback else None
            return await insist(self._store, lambda tx: leases.hand_back(tx, lease, why, most))
        self._attached.close()
        if chat_id is not None and self._station is not None:
            self._stations.keep(chat_id, self._station)  # Before the next message can come.
            self._station = None
        ended = storable(outcome, mask)
        await insist(self._store, lambda tx: leases.finish(tx, lease, ended, keep_folder))
        log.info("Run %s %s", lease.run, ended["status"])
        return await self._leave(remove_folder=not keep_folder)

    async def _leave(self, *, remove_folder: bool) -> None:
        self._attached.close()
        station, self._station = self._station, None
        if station is not None:
            await self._stations.leave(station, remove_folder=remove_folder)
