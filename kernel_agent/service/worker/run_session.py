"""A station: the session, kernel and folder of one run, or of one chat."""

import asyncio
import os
import shutil
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.api.opening import assemble
from kernel_agent.config import trust
from kernel_agent.config.load import Loaded
from kernel_agent.errors import KernelAgentError, KernelError
from kernel_agent.kernels import calls
from kernel_agent.kernels.kernel import Kernel
from kernel_agent.kernels.link import Launch
from kernel_agent.notebook.cells import new_id
from kernel_agent.notebook.store import Notebook
from kernel_agent.service.deployment import Deployment
from kernel_agent.service.frameworks import Framework
from kernel_agent.service.store.base import RunStore
from kernel_agent.service.worker.gateway_kernels import RecordedLink
from kernel_agent.session.hooks import Hook
from kernel_agent.session.state import SessionState

T = TypeVar("T")
NOTEBOOK_PREFIX = ".kernel-agent-"
_ON_THE_GATEWAY = "kernel-agent-runs"


@dataclass(frozen=True)
class WorkerContext:
    """What all of a worker's stations share."""

    deployment: Deployment
    loaded: Loaded
    framework: Framework | None
    store: RunStore
    worker: str


class Placing(Hook):
    """Puts each new kernel in the run's folder. It comes before the hooks that look there."""

    def __init__(self, state: SessionState, site: WorkerContext, folder: str) -> None:
        super().__init__(state)
        self._site, self._folder = site, folder
        self.root = os.path.realpath(state.cwd)
        """The run's folder, as its kernel knows it."""
        self.is_on_gateway = False
        if not state.settings.service.share_folder:
            state.project = trust.project_root(site.deployment.project)
        if state.kernel.link.remote:
            link = RecordedLink(state.settings, site.store, site.worker)
            state.kernel = Kernel(link, state.settings.kernel, state.emit)
        state.hooks.insert(0, self)

    def on_child(self, child: SessionState) -> None:
        Placing(child, self._site, self._folder)

    def wrap_launch(self, launch: Launch) -> Launch:
        env, settings = dict(launch.env), self.state.settings
        if settings.service.dsn and "PGPASSWORD" not in settings.kernel.env:
            env.pop("PGPASSWORD", None)
        if self._site.framework is not None:  # It calls its own model, so the keys are for it.
            names = (provider.api_key_env or "" for provider in settings.providers.values())
            env = {name: os.environ[name] for name in names if name in os.environ} | env
            # Left to itself, CrewAI makes a folder in the user's home for each working folder.
            env.setdefault("CREWAI_STORAGE_DIR", str(launch.sockets / "crewai"))
        return replace(launch, env=env)

    async def on_kernel(self) -> None:
        state = self.state
        if state.kernel.link.remote:
            shared = state.settings.service.share_folder
            folder = "." if shared else f"{_ON_THE_GATEWAY}/{self._folder}"
            state.kernel_cwd = self.root = await state.kernel.call(
                calls.enter_run_folder, folder=folder
            )
            self.is_on_gateway = True
        if self._site.framework is not None:
            await state.kernel.call(calls.expose_runtime)


class RunSession(AsyncSession):
    def __init__(
        self, site: WorkerContext, folder: str | None = None, notebook: bytes | None = None
    ) -> None:
        """Given a folder and a notebook, it goes on where another station left off."""
        self.folder = folder or f"{site.worker}-{new_id()}"
        self._shared = site.deployment.service.share_folder
        self._cwd = site.deployment.work_folder / self.folder
        if self._shared:
            self._cwd = site.deployment.project
        self._cwd.mkdir(parents=True, exist_ok=True)
        self._remove_notebooks()
        # In the working folder, so that its set-up cell holds wherever it is downloaded to. Under
        # a new name, since a frozen worker may still have the old one locked.
        path = self._cwd / f"{NOTEBOOK_PREFIX}{self.folder}-{new_id()}.ipynb"
        if notebook is not None:
            path.write_bytes(notebook)
        opened = Notebook(path, missing_ok=True)
        self.state = assemble(site.loaded, self._cwd.resolve(), opened, named=True)
        self.placing = Placing(self.state, site, self.folder)
        self._adopt(self.state)
        self.state.take_turn = _no_turn

    def keep_variables(self, wanted: bool) -> None:
        """Only a chat comes back to its variables."""
        settings = self.state.settings
        enabled = wanted and settings.checkpoint.enabled
        checkpoint = settings.checkpoint.model_copy(update={"enabled": enabled})
        self.state.settings = settings.model_copy(update={"checkpoint": checkpoint})

    async def warm_up(self) -> None:
        """A failure is left for the run to meet, since it may be over by then."""
        with suppress(KernelAgentError):
            await self._open()
            await self.state.kernel_started()

    async def perform(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await self._do(work)

    async def leave(self, *, remove_folder: bool) -> None:
        kernel, remove_folder = self.state.kernel, remove_folder and not self._shared
        try:
            if remove_folder and self.placing.is_on_gateway and kernel.alive:
                with suppress(KernelError, TimeoutError):
                    async with asyncio.timeout(30):
                        await kernel.call(calls.remove_run_folder, root=self.placing.root)
        finally:
            await self.close()
        if remove_folder:
            await asyncio.to_thread(shutil.rmtree, self._cwd, ignore_errors=True)
        else:
            self._remove_notebooks(self.path.stem)

    def _remove_notebooks(self, name: str | None = None) -> None:
        """With their locks, journals and plans. The store has the notebook."""
        for file in self._cwd.glob(f".*{(name or NOTEBOOK_PREFIX + self.folder)[1:]}*"):
            with suppress(OSError):
                file.unlink()


async def _no_turn(prompt: str) -> None:
    raise KernelAgentError("In the service only a run starts a turn. Post one.")
