"""Run one job for a program: upload its inputs, run its turn, and fetch and list its files."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from kernel_agent.api.asynchronous import AsyncSession, Images
from kernel_agent.api.internals import state_of
from kernel_agent.errors import ConfigError, KernelAgentError, TaskFailedError
from kernel_agent.events import CellStatus, Event, ExitReason, Notice, TurnFinished, TurnResult
from kernel_agent.kernels import calls, transfer
from kernel_agent.messages import Usage
from kernel_agent.runtime.stamps import digest

if TYPE_CHECKING:
    from kernel_agent.schemas import Schema

_EXIT_CODES = {
    ExitReason.ANSWERED: 0,
    ExitReason.SUBMITTED: 0,
    ExitReason.FAILED: 1,
    ExitReason.REFUSED: 1,
    ExitReason.INTERRUPTED: 130,
}
_STOPPED_AT_A_BUDGET = 3
_MAX_NAMED = 5


@dataclass(frozen=True)
class Job:
    """One prompt, with the files that go in and the result that must come out."""

    prompt: str
    uploads: Sequence[Path] = ()
    downloads: Sequence[str] = ()
    images: Images = ()
    schema: "Schema | None" = None
    strict: bool = False
    cells: Sequence[str] = ()
    """Code to try first. The model is asked only if it fails."""
    files_folder: Path | None = None
    """The job's own folder for its files. With no `downloads`, it gets all that was written."""
    lists_files: bool = True
    """Whether anyone reads the list of files. Hashing them takes time."""

    def check(self) -> None:
        names: dict[str, Path] = {}
        for source in self.uploads:
            if not source.exists():
                raise ConfigError(f"There is nothing to upload at {source}. Check the path.")
            other = names.setdefault(name := transfer.default_name(source), source)
            if not other.samefile(source):
                raise ConfigError(
                    f"{other} and {source} would both be uploaded as {name}. Upload their folders."
                )


@dataclass
class JobResult:
    """How a job ended. It is filled in as the job goes, so that it is whole after any failure."""

    turn: TurnResult = TurnResult("", ExitReason.FAILED, "", 0, Usage())  # noqa: RUF009  (frozen)
    files: list[dict[str, Any]] = field(default_factory=list)
    uris: list[dict[str, Any]] = field(default_factory=list)
    error: Exception | None = None
    hashes: dict[str, str | None] = field(default_factory=dict)
    """The files that a batch's job wrote on another machine, which its notebook has no hash of."""

    def fail(self, error: Exception, text: str | None = None) -> None:
        self.error = self.error or error
        if self.turn.error is None:
            text = text or str(error)
            self.turn = replace(self.turn, exit_reason=ExitReason.FAILED, error=text, value=None)

    def interrupt(self) -> None:
        if self.turn.error is None:
            self.turn = replace(self.turn, exit_reason=ExitReason.INTERRUPTED, value=None)

    def add_file(self, path: Path, *, written: bool = True) -> None:
        if sha256 := digest(path):
            size = path.stat().st_size
            entry = {"path": str(path), "sha256": sha256, "size": size, "written": written}
            self.files.append(entry)

    @property
    def exit_code(self) -> int:
        if isinstance(self.error, KernelAgentError):
            return self.error.exit_code
        return _EXIT_CODES.get(self.turn.exit_reason, _STOPPED_AT_A_BUDGET)

    def to_dict(self) -> dict[str, Any]:
        """The object of `--json`."""
        found = {
            name: value for name, value in asdict(self.turn).items() if value not in (None, ())
        }
        if self.turn.exit_reason is ExitReason.SUBMITTED:
            found["value"] = self.turn.value
        if not Path(self.turn.notebook).is_file():
            found["notebook"] = None
        return found | {"files": self.files} | ({"uris": self.uris} if self.uris else {})


async def run_job(
    session: AsyncSession, job: Job, result: JobResult, *, is_command: bool = False
) -> None:
    """Do the job in a session that is not yet open, and close it. Failures go into `result`.

    With `is_command`, the prompt is a slash command, which gives the real prompt.
    """

    def on_event(event: Event) -> None:
        if isinstance(event, TurnFinished):
            result.turn = event.result

    state = state_of(session)
    state.observers.append(on_event)
    try:
        async with session:
            for source in job.uploads:
                await session.upload(source)
            prompt = (await session.command(job.prompt)).prompt or "" if is_command else job.prompt
            await session._ask(prompt, job.images, job.schema, job.strict, job.cells)
            if result.turn.exit_reason not in (ExitReason.INTERRUPTED, ExitReason.REFUSED):
                await session._do(_Delivery(session, job, result).run)
    except KernelAgentError as error:
        result.fail(error, state.secrets.mask(str(error)))
    except asyncio.CancelledError:
        result.interrupt()
        raise


class _Delivery:
    """Brings a job's files to this machine, and says for each whether the session wrote it."""

    def __init__(self, session: AsyncSession, job: Job, result: JobResult) -> None:
        from kernel_agent.features.jobs.files import JobFiles

        self._session, self._job, self._result = session, job, result
        self._state = state = state_of(session)
        self._files = state.feature(JobFiles)
        self._written = self._files.written()
        self._is_isolated = state.isolated_from is not None
        self._is_here = not (state.kernel.link.remote or self._is_isolated)
        self._folder = job.files_folder or state.isolated_from or state.cwd
        self._delivered: set[str] = set()

    async def run(self) -> None:
        job, files = self._job, self._files
        self._result.uris = files.uris
        if job.downloads or self._is_isolated or (files.artifacts and not self._is_here):
            await self._session._prepare_transfer()
        for pattern in job.downloads:
            await self._download(pattern)
        for path in files.artifacts:
            await self._fetch_artifact(path)
        if self._is_isolated:
            await self._fetch_or_name_the_rest()
        elif self._is_here and job.lists_files:
            for path in sorted(self._written - self._delivered):
                self._result.add_file(Path(path))

    def _is_from_this_turn(self, path: str) -> bool:
        files = self._files
        in_own_folder = self._is_isolated and path.startswith(f"{files.full_path('.')}/")
        return path in self._written or (in_own_folder and not files.is_upload(path))

    def _is_from_this_session(self, path: str) -> bool:
        recorded = (cell.meta.effects or {} for cell in self._state.notebook.cells)
        names = (name for effects in recorded for name in effects.get("files_written", ()))
        return self._is_from_this_turn(path) or path in map(self._files.full_path, map(str, names))

    async def _download(self, pattern: str) -> None:
        from kernel_agent.features.jobs.background import BackgroundJobs
        from kernel_agent.features.jobs.results import error_of, last_call

        state = self._state
        names = await transfer.matching(state.kernel, pattern)
        paths = {name: self._files.full_path(path) for name, path in names.items()}
        older = [name for name, path in paths.items() if not self._is_from_this_turn(path)]
        if older and (cell := last_call(state)) and cell.status is not CellStatus.OK:
            raise TaskFailedError(
                f"The last cell failed ({error_of(cell)}), and the job did not write "
                f"{_listed(older)}. That is an older file, so it was not downloaded."
            )
        foreign = [name for name in older if not self._is_from_this_session(paths[name])]
        # An isolated folder has no older files, only the job's own uploads.
        if self._job.strict and foreign and not self._is_isolated:
            raise TaskFailedError(
                f"The job did not write {_listed(foreign)}. That is an older file, so it was not "
                "downloaded."
            )
        if self._job.strict and (running := await state.feature(BackgroundJobs).running()):
            raise TaskFailedError(
                f"Still running in the background: {running}. Its files may be unfinished, so "
                "nothing was downloaded."
            )
        for name, relative in transfer.local_paths(names).items():
            await self._fetch(paths[name], self._folder / relative, written=name not in foreign)
        if foreign:
            self._warn(f"Downloaded, but not written by this session: {_listed(foreign)}.")

    async def _fetch_artifact(self, path: str) -> None:
        if path in self._delivered:
            return None
        written = self._is_from_this_session(path)
        if self._is_here:
            if not Path(path).is_file():
                raise TaskFailedError(f"The artifact {path} is gone.")
            self._delivered.add(path)
            return self._result.add_file(Path(path), written=written)
        found, root = PurePosixPath(path), self._files.full_path(".")
        name = found.relative_to(root) if found.is_relative_to(root) else found.name
        (relative,) = transfer.local_paths([str(name)]).values()
        target = self._folder / relative
        # The model chose this name, so it must not replace a file or reach into `.git`.
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if self._job.files_folder is None and (is_hidden or target.exists() or target.is_symlink()):
            notebook = self._state.notebook.path
            target = notebook.with_name(f"{notebook.stem}_files") / relative
            self._warn(f"The artifact {relative} replaces nothing here. It is saved as {target}.")
        return await self._fetch(path, target, written=written)

    async def _fetch_or_name_the_rest(self) -> None:
        """Keep the other files of a folder that is about to be removed, or say that they go."""
        files = self._files
        listed = await self._state.kernel.call(calls.list_run_folder, root=files.root)
        paths = {name: files.full_path(name) for name in sorted(listed) if is_result(name)}
        rest = [n for n, p in paths.items() if p not in self._delivered]
        rest = [name for name in rest if self._is_from_this_turn(paths[name])]
        if self._job.files_folder is not None and self._state.kernel.link.remote:
            names = [name for name in listed if files.full_path(name) in self._written]
            found = await self._state.kernel.call(calls.file_digests, root=files.root, paths=names)
            self._result.hashes = dict(zip(names, found, strict=True))
        if self._job.files_folder is not None and not self._job.downloads:
            for name, relative in transfer.local_paths(rest).items():
                await self._fetch(paths[name], self._folder / relative, written=True)
        elif rest and self._job.files_folder is None:
            self._warn(f"Removed with the job's folder: {_listed(rest)}. --download keeps a file.")

    async def _fetch(self, path: str, target: Path, *, written: bool) -> None:
        if path in self._delivered:
            return
        self._delivered.add(path)
        if not (self._is_here and target.exists() and target.samefile(path)):
            await transfer.fetch(self._state.kernel, path, target)
        self._state.emit(Notice(f"Downloaded {target}"))
        if self._job.lists_files:
            self._result.add_file(target, written=written)

    def _warn(self, text: str) -> None:
        self._state.emit(Notice(text, "warning"))


def is_result(name: str) -> bool:
    """Whether a file that a job wrote is worth keeping unasked, unlike a cache."""
    return not any(part.startswith(".") or part == "__pycache__" for part in name.split("/"))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
