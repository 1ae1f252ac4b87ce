"""The session, kernel and folder of one run, or of one chat."""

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
_GATEWAY_RUNS_FOLDER = "kernel-agent-runs"


@dataclass(frozen=True)
class WorkerContext:
    """What all of a worker's sessions share."""

    deployment: Deployment
    loaded: Loaded
    framework: Framework | None
    store: RunStore
    worker_id: str


class KernelSetup(Hook):
    """Gives each new kernel the run's folder and environment.

    It adds itself as the first hook, since the others look in that folder.
    """

    def __init__(self, state: SessionState, context: WorkerContext, folder: str) -> None:
        super().__init__(state)
        self._context, self._folder = context, folder
        self.root = os.path.realpath(state.cwd)
        """The run's folder, as its kernel knows it."""
        self.is_on_gateway = False
        if not state.settings.service.share_folder:
            state.project = trust.project_root(context.deployment.project)
        if state.kernel.link.remote:
            link = RecordedLink(state.settings, context.store, context.worker_id)
            state.kernel = Kernel(link, state.settings.kernel, state.emit)
        state.hooks.insert(0, self)

    def on_child(self, child: SessionState) -> None:
        KernelSetup(child, self._context, self._folder)

    def wrap_launch(self, launch: Launch) -> Launch:
        env, settings = dict(launch.env), self.state.settings
        if settings.service.dsn and "PGPASSWORD" not in settings.kernel.env:
            env.pop("PGPASSWORD", None)
        if self._context.framework is not None:  # It calls its own model, so the keys are for it.
            names = (provider.api_key_env or "" for provider in settings.providers.values())
            env = {name: os.environ[name] for name in names if name in os.environ} | env
            # Left to itself, CrewAI makes a folder in the user's home for each working folder.
            env.setdefault("CREWAI_STORAGE_DIR", str(launch.sockets / "crewai"))
        return replace(launch, env=env)

    async def on_kernel(self) -> None:
        state = self.state
        if state.kernel.link.remote:
            shared = state.settings.service.share_folder
            folder = "." if shared else f"{_GATEWAY_RUNS_FOLDER}/{self._folder}"
            state.kernel_cwd = self.root = await state.kernel.call(
                calls.enter_run_folder, folder=folder
            )
            self.is_on_gateway = True
        if self._context.framework is not None:
            await state.kernel.call(calls.expose_runtime)


class RunSession(AsyncSession):
    """A session in a run's own folder. Given a folder and a notebook, it resumes them."""

    def __init__(
        self, context: WorkerContext, folder: str | None = None, notebook: bytes | None = None
    ) -> None:
        self.folder = folder or f"{context.worker_id}-{new_id()}"
        self._shared = context.deployment.service.share_folder
        self._cwd = context.deployment.work_folder / self.folder
        if self._shared:
            self._cwd = context.deployment.project
        self._cwd.mkdir(parents=True, exist_ok=True)
        self._remove_notebooks()
        # The notebook is in the working folder, so that its set-up cell is right wherever it is
        # downloaded to. It gets a new name, since a frozen worker may still lock the old one.
        path = self._cwd / f"{NOTEBOOK_PREFIX}{self.folder}-{new_id()}.ipynb"
        if notebook is not None:
            path.write_bytes(notebook)
        opened = Notebook(path, missing_ok=True)
        self.state = assemble(context.loaded, self._cwd.resolve(), opened, named=True)
        self.setup = KernelSetup(self.state, context, self.folder)
        self._adopt(self.state)
        self.state.take_turn = _no_turn

    def keep_variables(self, wanted: bool) -> None:
        """Switch checkpoints off unless they are wanted. Only a chat has a use for them."""
        settings = self.state.settings
        enabled = wanted and settings.checkpoint.enabled
        checkpoint = settings.checkpoint.model_copy(update={"enabled": enabled})
        self.state.settings = settings.model_copy(update={"checkpoint": checkpoint})

    async def warm_up(self) -> None:
        """Start the kernel early. A failure is ignored, since the run will try again."""
        with suppress(KernelAgentError):
            await self._open()
            await self.state.kernel_started()

    async def perform(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await self._do(work)

    async def dispose(self, *, remove_folder: bool) -> None:
        """Close the session, and delete either its folder or only its copy of the notebook."""
        kernel, remove_folder = self.state.kernel, remove_folder and not self._shared
        try:
            if remove_folder and self.setup.is_on_gateway and kernel.alive:
                with suppress(KernelError, TimeoutError):
                    async with asyncio.timeout(30):
                        await kernel.call(calls.remove_run_folder, root=self.setup.root)
        finally:
            await self.close()
        if remove_folder:
            await asyncio.to_thread(shutil.rmtree, self._cwd, ignore_errors=True)
        else:
            self._remove_notebooks(self.path.stem)

    def _remove_notebooks(self, name: str | None = None) -> None:
        """Delete local notebooks with their locks, journals and plans. The store has a copy."""
        for file in self._cwd.glob(f".*{(name or NOTEBOOK_PREFIX + self.folder)[1:]}*"):
            with suppress(OSError):
                file.unlink()


async def _no_turn(prompt: str) -> None:
    raise KernelAgentError("In the service only a run starts a turn. Post one.")
