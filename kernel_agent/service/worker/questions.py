"""Put a run's question to whoever watches it, and wait for the answer."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from kernel_agent.events import Question
from kernel_agent.notebook.cells import new_id
from kernel_agent.service.errors import FencedError, StoreError
from kernel_agent.service.signals import Bell, orders_for
from kernel_agent.service.store import leases
from kernel_agent.service.store.base import RunStore
from kernel_agent.service.store.tables import WAITING
from kernel_agent.service.worker.recorder import Recorder, insist, storable


class Questions:
    def __init__(
        self, store: RunStore, lease: leases.Lease, recorder: Recorder, on_wait: Callable[[], None]
    ) -> None:
        self._store, self._lease, self._recorder, self._on_wait = store, lease, recorder, on_wait
        self.is_waiting = False

    async def ask(self, question: Question) -> str | None:
        state = self._recorder.state
        if question.kind == "approval" and state.settings.safety.mode == "plan":
            return None  # Approving a plan would lift the mode, which is not a client's to do.
        await self._recorder.save()
        try:
            async with asyncio.timeout(state.settings.service.input_timeout):
                while (answer := await self._offer(question)) is None:
                    pass
                return answer
        except TimeoutError:
            self._recorder.log("Nobody answered within service.input_timeout.", "warning")
            await insist(self._store, lambda tx: leases.withdraw(tx, self._lease))
            return None
        except asyncio.CancelledError:
            with suppress(FencedError, StoreError):
                await self._store.do(leases.withdraw, self._lease)
            raise
        finally:
            self.is_waiting = False

    async def _offer(self, question: Question) -> str | None:
        """None if a password was sent and did not arrive, so that it must be asked for again."""
        name = new_id() + new_id()
        asked = storable(asdict(question), self._recorder.state.secrets.mask) | {"id": name}
        with self._store.signals.listening(orders_for(name)) as bell:
            ahead = await insist(self._store, lambda tx: leases.ask(tx, self._lease, asked))
            return ahead if ahead is not None else await self._wait(bell, question)

    async def _wait(self, bell: Bell, question: Question) -> str | None:
        self.is_waiting = True
        while bell.word is None:
            self._on_wait()
            await bell.wait()
            run = await insist(self._store, lambda tx: leases.hold(tx, self._lease))
            if run["status"] != WAITING and question.kind != "password":
                return str(run["answer"])
            if run["status"] != WAITING and bell.word is None:
                await bell.wait()
                break
        return bell.word
