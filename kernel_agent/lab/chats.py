"""Open, resume and list the panel's sessions, each with a kernel of the server's."""

import asyncio
import itertools
from pathlib import Path
from typing import Any

from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.api.hub import Hub
from kernel_agent.api.internals import state_of
from kernel_agent.config.load import load
from kernel_agent.config.settings import KernelSettings, SessionSettings
from kernel_agent.errors import ConfigError, KernelError
from kernel_agent.features import catalog
from kernel_agent.kernels import calls
from kernel_agent.kernels.kernel import Kernel
from kernel_agent.lab import choices
from kernel_agent.lab.bodies import Opening
from kernel_agent.lab.chat import Chat
from kernel_agent.lab.link import BorrowedLink, OwnLink, uses_gateway
from kernel_agent.lab.root import Root
from kernel_agent.notebook.cells import new_id

_LISTED = 100
_PEEK_SECONDS = 3


class Chats(Hub[Chat]):
    def __init__(self, root: Root, kernels: Any) -> None:
        super().__init__()
        self.root = root
        self._kernels = kernels
        self._opening = asyncio.Lock()

    async def open(self, wish: Opening) -> Chat:
        """A session that is live already is shared, and not opened twice."""
        path = None if wish.path is None else self.root.file(wish.path)
        async with self._opening:
            if live := next((chat for chat in self if chat.session.path == path), None):
                return live
            session = await asyncio.to_thread(self._read, path, wish)
            state, notebook = state_of(session), wish.notebook
            if path is not None:
                attached = state.notebook.meta.attached_to
                notebook = attached if isinstance(attached, str) else None
            settings = state.settings
            if notebook is not None:
                link = BorrowedLink(self._kernels, notebook)
                state.kernel = Kernel(link, settings.kernel, state.emit)
            elif settings.safety.sandbox != "workspace" or uses_gateway():
                # Only a kernel that the core starts itself can be put in the sandbox.
                environment = state.secrets.kernel_environment()
                link = OwnLink(
                    self._kernels, self.root.name(state.cwd), settings.kernel, environment
                )
                state.kernel = Kernel(link, settings.kernel, state.emit)
            await state.open()
            return self.add(Chat(session, self.root, notebook))

    def _read(self, path: Path | None, wish: Opening) -> AsyncSession:
        options = choices.as_options(wish)
        if path is not None:
            session = AsyncSession(path, **options)
            if not state_of(session).notebook.meta:
                raise ConfigError(f"{wish.path} is no session of kernel-agent. Choose one that is.")
            if (
                self.root.holds(state_of(session).cwd)
                and state_of(session).cwd != Path.cwd().resolve()
            ):
                return session
            # With no folder on record, the core falls back on the server's own.
            near = (
                path.parent.parent if path.parent.name == SessionSettings().folder else path.parent
            )
            return AsyncSession(path, cwd=near if self.root.holds(near) else path.parent, **options)
        cwd = self.root.folder(wish.folder)
        name = f"session-{new_id()}.ipynb"
        session = AsyncSession(self._session_folder(cwd) / name, cwd=cwd, **options)
        state_of(session).name_after_title()
        return session

    def _session_folder(self, cwd: Path) -> Path:
        """The configured one, unless the browser could not open what is there."""
        for name in (load(cwd).settings.session.folder, SessionSettings().folder):
            if self.root.holds(folder := cwd / Path(name).expanduser()):
                return folder
        return cwd

    def find(self, folder: str, query: str) -> list[dict[str, Any]]:
        """This reads files, so call it in a thread."""
        cwd = self.root.folder(folder)
        session = SessionSettings(folder=str(self._session_folder(cwd)))
        settings = load(cwd).settings.model_copy(update={"session": session})
        entries = (e for e in catalog.sessions(settings, cwd, query) if self.root.holds(e.path))
        working = {chat.session.path for chat in self if chat.busy}
        return [
            {
                "path": self.root.name(entry.path),
                "title": entry.title,
                "modified": entry.modified.isoformat(),
                "turns": entry.turns,
                "excerpt": entry.error or entry.excerpt,
                "busy": entry.path in working,
            }
            for entry in itertools.islice(entries, _LISTED)
        ]

    async def variables(self, chat: Chat | None, kernel_id: str | None) -> Any:
        """None are found in a busy kernel, since nobody wants a menu that waits."""
        own = chat is not None and chat.notebook is None
        link = BorrowedLink(self._kernels, "the notebook", kernel_id)
        kernel = (
            chat.state.kernel if chat and own else Kernel(link, KernelSettings(), lambda _: None)
        )
        try:
            async with asyncio.timeout(_PEEK_SECONDS):
                if not own:
                    await kernel.ready()
                return await kernel.call(calls.list_variables, limit=500)
        except (TimeoutError, KernelError, ConfigError):
            return []
        finally:
            if not own:
                await kernel.close()
