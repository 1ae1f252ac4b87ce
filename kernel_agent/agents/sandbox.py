"""The place where an agent works: a kernel and its folder, here or on a gateway."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

from kernel_agent.agents.lent_kernel import CodeError, LentKernel
from kernel_agent.config import folders
from kernel_agent.config.load import Loaded, load
from kernel_agent.config.options import Options
from kernel_agent.config.secrets import Secrets
from kernel_agent.errors import ConfigError, KernelError
from kernel_agent.features.sandbox import hook as sandboxing
from kernel_agent.kernels import environments, open_kernel, transfer
from kernel_agent.kernels.link import Launch

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Executed:
    """The result of a command or of code that ran in the sandbox."""

    exit_code: int
    stdout: str
    """The last 500 kB, as for `stderr`. Send more to a file, and download that."""
    stderr: str
    timed_out: bool = False


class Sandbox:
    """A kernel and a working folder for an agent to work in.

    The task starts and stops it with `async with`. An agent never does.
    With no `folder`, it works in a temporary one. A local kernel can't read the `hidden` paths.
    An agent that writes a notebook puts it at `notebook`, on this machine.
    """

    def __init__(
        self,
        folder: StrPath | None = None,
        *,
        hidden: Iterable[StrPath] = (),
        notebook: StrPath | None = None,
        loaded: Loaded | None = None,
        **options: Unpack[Options],
    ) -> None:
        project = folders.working_folder(None)
        loaded = loaded or load(project, None, options)
        settings = loaded.settings
        if settings.kernel.existing or settings.gateway.kernel_id:
            raise ConfigError("A task starts its own kernel. Leave out --existing and --kernel-id.")
        self.remote = bool(settings.gateway.url)
        if not self.remote:
            python = environments.find(project, settings.kernel.python).python
            paths = [str(Path(path).resolve()) for path in (*hidden, loaded.config_file)]
            forbidden = [*settings.safety.forbidden, *(p for p in paths if p != os.devnull)]
            changed = {
                "kernel": settings.kernel.model_copy(update={"python": str(python)}),
                "safety": settings.safety.model_copy(update={"forbidden": forbidden}),
            }
            settings = settings.model_copy(update=changed)
        self.loaded = replace(loaded, settings=settings)
        self.notebook = None if notebook is None else Path(notebook).absolute()
        self._given = folder
        self._kernel: LentKernel | None = None
        self._exit_stack = AsyncExitStack()

    @property
    def kernel(self) -> LentKernel:
        if self._kernel is None:
            raise KernelError("The sandbox is not running. Use it within `async with`.")
        return self._kernel

    @property
    def folder(self) -> str:
        """The working folder, on the kernel's own disk."""
        return str(self.kernel.folder)

    async def __aenter__(self) -> Self:
        settings = self.loaded.settings
        async with AsyncExitStack() as stack:
            here = None if self.remote else self._given
            if here is None:
                temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                here = stack.enter_context(temporary)
            self.host_folder = cwd = folders.working_folder(here)
            """The working folder, or for a remote kernel an empty one."""

            def wrap(launch: Launch) -> Launch:
                return sandboxing.wrap(launch, settings.safety, cwd, cwd)

            variables = Secrets(settings).kernel_environment()
            link = open_kernel(settings, cwd, variables, lambda event: None, wrap).link
            there = self._given if self.remote else cwd
            self._kernel = LentKernel(link, settings.kernel, os.fspath(there) if there else None)
            stack.push_async_callback(self._stop)
            await self._kernel.ready()
            self._exit_stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    async def _stop(self) -> None:
        kernel, self._kernel = self.kernel, None
        try:
            if self.remote and self._given is None and kernel.alive and kernel.folder:
                with suppress(KernelError):
                    await kernel.serve("remove", 30, folder=kernel.folder)
        finally:
            await kernel.stop()

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str | None] | None = None,
        input: str = "",
        timeout: float = 300,
    ) -> Executed:
        """Run a shell command, or a list of arguments. In `env`, None removes a variable."""
        await self.kernel.ready()
        found = await self.kernel.serve(
            "execute",
            timeout + 30,
            command=command if isinstance(command, str) else list(command),
            folder=self.folder,
            env=dict(env or {}),
            input=input,
            timeout=timeout,
        )
        return Executed(**found)

    async def run(
        self,
        code: str,
        *,
        variables: Mapping[str, Any] | None = None,
        timeout: float = 300,
        judged: bool = False,
    ) -> Executed:
        """Run Python in the kernel. An exception, or False as its last value, gives exit code 1.

        With `variables`, which are JSON, it runs in a copy of the namespace that holds them too.
        If `judged`, a last value that is empty, no match or a failed command also gives 1. One
        that is no verdict at all, such as a number, gives 2.
        """
        printed: dict[str, list[str]] = {"stdout": [], "stderr": []}
        await self._enter_folder()
        fault, timed_out, status = "", False, 1
        try:
            value = await self.kernel.serve(
                "run", timeout, printed, code=code, variables=variables, judged=judged
            )
            if isinstance(value, str):
                fault = f"Its last line gives a value of type {value}, which is no verdict."
                fault, status = f"{fault} End with a comparison or an assert.", 2
            elif not value:
                fault = "Its last line is false."
        except CodeError as error:
            fault, timed_out = str(error), error.timed_out
        stdout, stderr = "".join(printed["stdout"]), "".join(printed["stderr"])
        return Executed(status if fault else 0, stdout, stderr + fault, timed_out)

    async def upload(self, source: StrPath, name: str | None = None) -> list[str]:
        """Copy a file or a folder from this machine into the working folder."""
        await self._enter_folder()
        return await transfer.upload(self.kernel, Path(source).expanduser(), name)

    async def download(self, pattern: str, folder: StrPath) -> list[Path]:
        """Copy what a name, folder or glob matches into a folder on this machine."""
        await self._enter_folder()
        return await transfer.download(self.kernel, pattern, Path(folder).expanduser())

    async def write(self, name: str, content: str | bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "content")
            file.write_bytes(content.encode() if isinstance(content, str) else content)
            await self.upload(file, name)

    async def read(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            file, *_ = await self.download(name, folder)
            return await asyncio.to_thread(file.read_bytes)

    async def _enter_folder(self) -> None:
        """Have a live kernel in the working folder. An agent may have killed or moved it."""
        await self.kernel.ready()
        await self.kernel.serve("enter", 60, folder=self.folder)
