"""Jobs and their runs, as JSON files. No lock is taken, so a frozen daemon holds up nobody.

A run is claimed by making the job's next numbered file, which only one process can do.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from kernel_agent.plugins.scheduler.jobs import NAME, Job, JobRun

_KEPT_RUNS = 100


def _write(file: Path, record: Job | JobRun, *, new: bool) -> None:
    """Write a record atomically, and flush it to disk.

    With `new`, this raises FileExistsError if the file exists.
    """
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, suffix=".draft")
    try:
        with open(descriptor, "w", encoding="utf-8") as opened:
            opened.write(record.model_dump_json(indent=1))
            opened.flush()
            os.fsync(descriptor)
        (os.link if new else os.replace)(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class JobStore:
    """Reads and writes one project's jobs and runs. Its methods block."""

    def __init__(self, folder: Path) -> None:
        self._jobs, self._runs = folder / "jobs", folder / "runs"

    def names(self) -> list[str]:
        return sorted(file.stem for file in self._jobs.glob("*.json"))

    def _file(self, name: str) -> Path:
        if name not in (names := self.names()):
            raise LookupError(f"There is no job `{name}`. The jobs: {', '.join(names) or 'none'}.")
        return self._jobs / f"{name}.json"

    def job(self, name: str) -> Job:
        file = self._jobs / f"{name}.json"
        try:
            if not (NAME.fullmatch(name) and file.exists()):
                file = self._file(name)  # Slower, but it refuses a name that is not a job's.
            return Job.model_validate_json(file.read_bytes())
        except ValueError:
            raise ValueError(
                f"{file} is damaged, or from a newer kernel-agent. Upgrade, or remove the job."
            ) from None

    def add(self, job: Job) -> None:
        try:
            _write(self._jobs / f"{job.name}.json", job, new=True)
        except FileExistsError:
            raise ValueError(f"There is a job `{job.name}`. Remove it, or pick a name.") from None

    def change(self, job: Job, **changes: object) -> None:
        _write(self._file(job.name), job.model_copy(update=changes), new=False)

    def remove(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    def names_with_runs(self) -> list[str]:
        return sorted(folder.name for folder in self._runs.glob("*"))

    def _numbers(self, name: str) -> list[int]:
        stems = (file.stem for file in (self._runs / name).glob("*.json"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def runs(self, name: str, limit: int) -> list[JobRun]:
        """A job's runs, the latest first."""
        return [self._run(name, number) for number in self._numbers(name)[::-1][:limit]]

    def _run(self, name: str, number: int) -> JobRun:
        file = self._runs / name / f"{number}.json"
        try:
            return JobRun.model_validate_json(file.read_bytes())
        except ValueError:
            made = file.stat().st_mtime
            detail = "Its record can't be read."
            return JobRun(number=number, due=made, started=made, status="unknown", detail=detail)

    def last(self, name: str) -> JobRun | None:
        return next(iter(self.runs(name, 1)), None)

    def claim(self, name: str, run: JobRun) -> bool:
        """Record a run's start. Returns False if another process has claimed its number."""
        file = self._runs / name / f"{run.number}.json"
        try:
            _write(file, run, new=True)
        except FileExistsError:
            return False
        numbers = self._numbers(name)
        if run.number <= numbers[-1] - _KEPT_RUNS:  # We slept so long that its record was pruned.
            file.unlink(missing_ok=True)
            return False
        for number in numbers[:-_KEPT_RUNS]:
            with suppress(OSError):
                (self._runs / name / f"{number}.json").unlink()
        return True

    def record(self, name: str, run: JobRun) -> None:
        _write(self._runs / name / f"{run.number}.json", run, new=False)
