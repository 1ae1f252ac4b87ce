"""Make the attempts that a run still lacks, several at a time, each hidden from the others."""

import asyncio
import logging
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernel_agent.agents.contract import Agent
from kernel_agent.agents.evaluation.attempt import make_attempt
from kernel_agent.agents.evaluation.results import Results, TaskAttempt
from kernel_agent.agents.evaluation.tasks import STARTER, Task, TaskSet
from kernel_agent.agents.sandbox import Sandbox
from kernel_agent.config import folders
from kernel_agent.config.load import Loaded
from kernel_agent.config.secrets import Secrets
from kernel_agent.errors import ConfigError, KernelAgentError, KernelError, ModelError
from kernel_agent.features.titles import slug
from kernel_agent.notebook.files import free_name

log = logging.getLogger(__name__)

DEFAULT_FOLDER = "eval-results"
_NOTEBOOK = "attempt.ipynb"
_OUTAGE = 3
"""Attempts in a row that the model or the kernel fails, after which the rest are not tried."""


@dataclass
class EvalRun:
    """One agent's evaluation on a set of tasks."""

    tasks: TaskSet
    agent: Agent | None
    """None tries the tasks' own solutions."""
    loaded: Loaded
    results: Results
    repeats: int = 1
    hidden: Sequence[Path] = ()
    _failures: int = field(default=0, init=False)

    def attempts(self) -> Iterator[tuple[Task, int, TaskAttempt | None]]:
        """Each task and repeat, with its attempt if one was made at the task as it now is."""
        for repeat in range(1, self.repeats + 1):
            for task in self.tasks.tasks:
                made = self.results.attempts.get((task.id, repeat))
                is_current = made and made.digest == self.tasks.digests[task.id]
                yield task, repeat, made if is_current else None

    def missing(self) -> list[tuple[Task, int]]:
        return [(task, n) for task, n, made in self.attempts() if not (made and made.scored)]

    async def complete(self, jobs: int, on_attempt: Callable[[TaskAttempt], None]) -> None:
        """Make the missing attempts, `jobs` at a time."""
        waiting = deque(self.missing())

        async def work(slot: Path, hidden: list[Path]) -> None:
            while waiting:
                on_attempt(attempt := await self._attempt(*waiting.popleft(), slot, hidden))
                if self._failures >= _OUTAGE and waiting:
                    raise KernelAgentError(
                        f"Stopped, since {_OUTAGE} attempts in a row could not be made. "
                        f"{attempt.reason} The same command goes on from here."
                    )

        with tempfile.TemporaryDirectory(prefix="eval-", ignore_cleanup_errors=True) as root:
            # A sandbox hides only what exists as it starts, so each job keeps one folder.
            slots = [Path(root, str(n)).resolve() for n in range(min(jobs, len(waiting)))]
            for slot in slots:
                slot.mkdir()
            secret = self._secret_paths(Path(root).resolve())
            workers = [
                asyncio.create_task(work(slot, [*secret, *(s for s in slots if s != slot)]))
                for slot in slots
            ]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    if not worker.cancelling():  # Twice would cut its tidying short.
                        worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)

    def _secret_paths(self, root: Path) -> list[Path]:
        """Where answers are: the tasks, their history, results, and what sessions keep."""
        above = (folder for file in self.tasks.files for folder in file.resolve().parents)
        paths = [
            *self.tasks.files,
            *(folder / ".git" for folder in above if (folder / ".git").exists()),
            STARTER,
            self.results.folder,
            Path(DEFAULT_FOLDER),
            folders.state_dir(),
            *(folders.cache_dir() / name for name in ("undo", "checkpoints")),
            *self.hidden,
        ]
        for path in paths:
            if root.is_relative_to(path.resolve()):
                raise ConfigError(f"{path} can't be hidden, since attempts work in {root}.")
        return [path.resolve() for path in paths if path.is_file() or path.is_dir()]

    async def _attempt(
        self, task: Task, repeat: int, slot: Path, hidden: list[Path]
    ) -> TaskAttempt:
        attempt = TaskAttempt(task.id, repeat, self.tasks.digests[task.id])
        name = slug(task.id, words=20)
        if repeat > 1:
            name += f"-r{repeat}"
        attempt_folder, started = Path(tempfile.mkdtemp(prefix="", dir=slot)), time.monotonic()
        sandbox = self._sandbox(attempt_folder, hidden)
        try:
            async with sandbox:
                await make_attempt(attempt, task, self.tasks.folder, sandbox, self.agent)
                if sandbox.remote:
                    with suppress(KernelError):  # There may be no files.
                        await sandbox.download(".", attempt_folder / "work")
            self._failures = 0
        except ConfigError:
            raise
        except Exception as error:  # One broken task, or a stranger's agent, must not end the run.
            log.info("No score for %s", task.id, exc_info=True)
            text = str(error) if isinstance(error, KernelAgentError) else repr(error)
            attempt.reason = Secrets(self.loaded.settings).mask(text)
            if isinstance(error, ModelError | KernelError):
                self._failures += 1
        finally:
            notebook = _keep(attempt_folder, free_name(self.results.folder / name)) / _NOTEBOOK
        attempt.seconds = round(time.monotonic() - started, 1)
        if notebook.exists():
            attempt.notebook = notebook.relative_to(self.results.folder).as_posix()
        self.results.add(attempt)
        return attempt

    def _sandbox(self, attempt_folder: Path, hidden: list[Path]) -> Sandbox:
        (attempt_folder / "work").mkdir()
        settings, notebook = self.loaded.settings, attempt_folder / _NOTEBOOK
        if settings.gateway.url:
            return Sandbox(notebook=notebook, loaded=self.loaded)
        # With a temp folder of its own, a kernel can't leave notes in the shared one.
        (attempt_folder / "temp").mkdir()
        env = settings.kernel.env | dict.fromkeys(
            ("TMPDIR", "TEMP", "TMP"), str(attempt_folder / "temp")
        )
        kernel = settings.kernel.model_copy(update={"env": env})
        loaded = replace(self.loaded, settings=settings.model_copy(update={"kernel": kernel}))
        return Sandbox(attempt_folder / "work", hidden=hidden, notebook=notebook, loaded=loaded)


def _keep(attempt_folder: Path, kept: Path) -> Path:
    """Move the notebook and its files together, out of the next attempt's sight."""
    shutil.rmtree(attempt_folder / "temp", ignore_errors=True)
    with suppress(OSError):  # Across disks, such a file as a socket stays behind.
        shutil.move(attempt_folder, kept)
    shutil.rmtree(attempt_folder, ignore_errors=True)
    return kept
