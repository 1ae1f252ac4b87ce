"""The folder of a run's results, from which a run that was cut short goes on."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kernel_agent.errors import ConfigError
from kernel_agent.notebook.files import free_name

FORMAT = 1


@dataclass
class TaskAttempt:
    """The result of one attempt at one task."""

    id: str
    repeat: int
    digest: str
    """The digest of the task when it was attempted, so that an edited task is run again."""
    passed: bool = False
    scored: bool = False
    """False if something other than the agent failed. The next run makes the attempt again."""
    reason: str = ""
    """Why it did not pass."""
    output: str = ""
    exit_reason: str | None = None
    steps: int | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    notebook: str | None = None
    """Relative to the results' folder."""


class Results:
    """A folder of attempts, all for one `subject`: the agent and settings that are measured."""

    def __init__(self, folder: Path, subject: Mapping[str, Any]) -> None:
        self.folder = folder.resolve()
        self._subject = {"format": FORMAT, **json.loads(json.dumps(subject))}
        self._file = self.folder / "results.jsonl"
        self.attempts: dict[tuple[str, int], TaskAttempt] = {}

    @contextmanager
    def claimed(self, *, fresh: bool) -> Iterator[None]:
        """Lock the folder and read its attempts. With `fresh`, earlier ones are set aside."""
        lock = FileLock(self.folder / ".lock", timeout=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._check_subject()
            lock.acquire()
        except Timeout:
            raise ConfigError(f"Another run is using {self.folder}. Wait for it.") from None
        except OSError as error:
            raise ConfigError(
                f"Cannot keep results in {self.folder}: {error.strerror}. Pass another --out."
            ) from None
        try:
            if fresh and self._file.exists():
                self._file.rename(free_name(self._file))
            self._read()
            yield
        finally:
            lock.release()

    def _check_subject(self) -> None:
        file = self.folder / "run.json"
        if not file.exists():
            if any(self.folder.iterdir()):
                raise ConfigError(f"{self.folder} holds other files. Pass a new folder as --out.")
            file.write_text(json.dumps(self._subject, indent=1) + "\n", encoding="utf-8")
        try:
            found = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError):
            raise ConfigError(f"{file} is damaged. Pass another --out.") from None
        if differing := [key for key, value in self._subject.items() if found.get(key) != value]:
            raise ConfigError(
                f"{self.folder} holds a run with another `{differing[0]}`. Pass another --out."
            )

    def _read(self) -> None:
        data = self._file.read_bytes() if self._file.exists() else b""
        for line in data.splitlines():
            with suppress(ValueError, TypeError):  # A crash may have cut a line short.
                attempt = TaskAttempt(**json.loads(line))
                self.attempts[attempt.id, attempt.repeat] = attempt
        if data and not data.endswith(b"\n"):
            self._append("")

    def add(self, attempt: TaskAttempt) -> None:
        self.attempts[attempt.id, attempt.repeat] = attempt
        self._append(json.dumps(asdict(attempt), default=str))

    def _append(self, line: str) -> None:
        with self._file.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")
            file.flush()
            os.fsync(file.fileno())
