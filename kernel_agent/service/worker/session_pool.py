"""A worker's idle sessions: warm ones, and those of chats between messages."""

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
    """Hands out sessions, keeps some warm, and closes those that are no longer needed."""

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._service = context, context.deployment.service
        self._warm: deque[tuple[RunSession, asyncio.Task[None]]] = deque()
        self._chats: dict[str, tuple[RunSession, float]] = {}
        self._closing: dict[str, asyncio.Task[None]] = {}
        self._folders: set[str] = set()
        self._wanted = self._service.warm_kernels

    def _make(self, folder: str | None = None, notebook: bytes | None = None) -> RunSession:
        session = RunSession(self._context, folder, notebook)
        self._folders.add(session.folder)
        return session

    def warm_up(self) -> None:
        while len(self._warm) < self._wanted:
            session = self._make()
            self._warm.append((session, asyncio.create_task(session.warm_up())))

    async def take(self, owner: str, *, is_new: bool) -> RunSession:
        """A session for this run or chat: the one it had before, or one that is unused."""
        if owner in self._closing:
            await asyncio.wait([self._closing[owner]])
        if owner in self._chats:
            return self._chats.pop(owner)[0]
        folder, notebook = (None, None) if is_new else await self._context.store.do(_stored, owner)
        if folder and not self._context.loaded.settings.gateway.url:
            # Coming from another machine it takes a new name, so that if it goes back there, it
            # does not find older files under the old one.
            is_here = (
                self._service.share_folder
                or (self._context.deployment.work_folder / folder).exists()
            )
            if not is_here:
                folder = None
        if notebook is not None or not self._warm:
            return self._make(folder, notebook)
        session, warming = entry = self._warm.popleft()
        try:
            self.warm_up()
            await asyncio.wait([warming])
        except BaseException:
            self._warm.appendleft(entry)
            raise
        return session

    async def dispose(self, session: RunSession, *, remove_folder: bool) -> None:
        try:
            await session.dispose(remove_folder=remove_folder)
        except Exception:  # The others must still be closed.
            log.exception("A session did not close cleanly")
        self._folders.discard(session.folder)

    def keep(self, chat_id: str, session: RunSession) -> None:
        self._chats[chat_id] = session, time.monotonic()

    async def close_idle_chats(self) -> None:
        """Close the sessions of chats that are deleted, idle or too many."""
        before = dict(self._chats)
        held = (
            await self._context.store.do(chats.held_by, self._context.worker_id) if before else []
        )
        for rank, (chat_id, entry) in enumerate(reversed(before.items())):
            is_idle = time.monotonic() - entry[1] >= self._service.chat_idle
            is_spare = is_idle or rank >= self._service.max_idle_chats or chat_id not in held
            if is_spare and self._chats.get(chat_id) is entry:
                self._in_background(
                    chat_id, self._release_chat(chat_id, self._chats.pop(chat_id)[0])
                )

    def _in_background(self, name: str, closing: Coroutine[Any, Any, None]) -> None:
        self._closing[name] = task = asyncio.create_task(closing)
        task.add_done_callback(lambda _: self._closing.pop(name, None))

    async def _release_chat(self, chat_id: str, session: RunSession) -> None:
        store, is_deleted = self._context.store, False
        with suppress(StoreError):
            is_deleted = await store.do(notebooks.folder_of, chat_id) is None
        await self.dispose(session, remove_folder=is_deleted and not self._service.keep_folders)
        with suppress(StoreError):
            await store.do(chats.release, chat_id, self._context.worker_id)

    async def remove_unused_folders(self) -> None:
        """Delete this machine's folders that no run, chat or living worker has a use for."""
        context, ours = self._context, set(self._folders)
        with suppress(OSError, KernelAgentError):
            found = [f for f in context.deployment.work_folder.iterdir() if f.name not in ours]
            others = set(await context.store.do(leases.live_workers)) - {context.worker_id}
            in_use = await context.store.do(notebooks.folders_in_use)
            for folder in found:
                if folder.name not in in_use and folder.name.partition("-")[0] not in others:
                    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def start_closing(self) -> None:
        """Start to close every idle session, and warm no more."""
        self._wanted = 0
        while self._warm:
            session, warming = self._warm.pop()
            warming.cancel()
            self._in_background(session.folder, self.dispose(session, remove_folder=True))
        while self._chats:
            chat_id, (session, _) = self._chats.popitem()
            self._in_background(chat_id, self._release_chat(chat_id, session))

    async def close(self) -> None:
        self.start_closing()
        await asyncio.gather(*self._closing.values())
