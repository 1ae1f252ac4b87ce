"""A worker's stations that no run is using: warm ones, and those of chats between messages."""

import asyncio
import logging
import shutil
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from kernel_agent.errors import KernelAgentError
from kernel_agent.service.errors import StoreError
from kernel_agent.service.store import chats, leases, notebooks
from kernel_agent.service.store.base import Transaction
from kernel_agent.service.worker.run_session import RunSession, WorkerContext

log = logging.getLogger(__name__)


def _stored(tx: Transaction, owner: str) -> tuple[str | None, bytes | None]:
    return notebooks.folder_of(tx, owner), notebooks.read(tx, owner)


class SessionPool:
    def __init__(self, site: WorkerContext) -> None:
        self._site, self._service = site, site.deployment.service
        self._warm: deque[tuple[RunSession, asyncio.Task[None]]] = deque()
        self._chats: dict[str, tuple[RunSession, float]] = {}
        self._leaving: dict[str, asyncio.Task[None]] = {}
        self._folders: set[str] = set()
        self._wanted = self._service.warm_kernels

    def _make(self, folder: str | None = None, notebook: bytes | None = None) -> RunSession:
        station = RunSession(self._site, folder, notebook)
        self._folders.add(station.folder)
        return station

    def warm_up(self) -> None:
        while len(self._warm) < self._wanted:
            station = self._make()
            self._warm.append((station, asyncio.create_task(station.warm_up())))

    async def take(self, owner: str, *, is_new: bool) -> RunSession:
        """A station that has served this owner before, or nobody."""
        if owner in self._leaving:
            await asyncio.wait([self._leaving[owner]])
        if owner in self._chats:
            return self._chats.pop(owner)[0]
        folder, notebook = (None, None) if is_new else await self._site.store.do(_stored, owner)
        if folder and not self._site.loaded.settings.gateway.url:
            # Coming from another machine it takes a new name, so that if it goes back there, it
            # does not find older files under the old one.
            is_here = (
                self._service.share_folder or (self._site.deployment.work_folder / folder).exists()
            )
            folder = folder if is_here else None
        if notebook is not None or not self._warm:
            return self._make(folder, notebook)
        station, warming = entry = self._warm.popleft()
        try:
            self.warm_up()
            await asyncio.wait([warming])
        except BaseException:
            self._warm.appendleft(entry)
            raise
        return station

    async def leave(self, station: RunSession, *, remove_folder: bool) -> None:
        try:
            await station.leave(remove_folder=remove_folder)
        except Exception:  # The others must still be closed.
            log.exception("A session did not close cleanly")
        self._folders.discard(station.folder)

    def keep(self, chat_id: str, station: RunSession) -> None:
        self._chats[chat_id] = station, time.monotonic()

    async def tidy(self) -> None:
        """Close the stations of chats that are deleted, idle or too many."""
        before = dict(self._chats)
        held = await self._site.store.do(chats.held_by, self._site.worker) if before else []
        for place, (chat_id, entry) in enumerate(reversed(before.items())):
            is_idle = time.monotonic() - entry[1] >= self._service.chat_idle
            is_spare = is_idle or place >= self._service.max_idle_chats or chat_id not in held
            if is_spare and self._chats.get(chat_id) is entry:
                self._in_background(chat_id, self._let_go(chat_id, self._chats.pop(chat_id)[0]))

    def _in_background(self, name: str, leaving: Coroutine[Any, Any, None]) -> None:
        self._leaving[name] = task = asyncio.create_task(leaving)
        task.add_done_callback(lambda _: self._leaving.pop(name, None))

    async def _let_go(self, chat_id: str, station: RunSession) -> None:
        store, is_deleted = self._site.store, False
        with suppress(StoreError):
            is_deleted = await store.do(notebooks.folder_of, chat_id) is None
        await self.leave(station, remove_folder=is_deleted and not self._service.keep_folders)
        with suppress(StoreError):
            await store.do(chats.let_go, chat_id, self._site.worker)

    async def clear_out(self) -> None:
        """Delete this machine's folders that no run, chat or living worker has a use for."""
        site, ours = self._site, set(self._folders)
        with suppress(OSError, KernelAgentError):
            found = [f for f in site.deployment.work_folder.iterdir() if f.name not in ours]
            others = set(await site.store.do(leases.living)) - {site.worker}
            in_use = await site.store.do(notebooks.folders_in_use)
            for folder in found:
                if folder.name not in in_use and folder.name.partition("-")[0] not in others:
                    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def cool_down(self) -> None:
        """Start to close them all. No more are warmed."""
        self._wanted = 0
        while self._warm:
            station, warming = self._warm.pop()
            warming.cancel()
            self._in_background(station.folder, self.leave(station, remove_folder=True))
        while self._chats:
            chat_id, (station, _) = self._chats.popitem()
            self._in_background(chat_id, self._let_go(chat_id, station))

    async def close(self) -> None:
        self.cool_down()
        await asyncio.gather(*self._leaving.values())
