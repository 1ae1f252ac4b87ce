"""The lease by which one daemon owns a project.

Each holder makes the next numbered file, and the highest number owns the project. No lock is
shared between them, so a frozen process can hold up nobody.
"""

import hashlib
import json
import os
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from kernel_agent.config import folders
from kernel_agent.errors import ConfigError

EXPIRY = 30
"""Seconds without a heartbeat after which a lease has lapsed."""
_FORMAT = 1


@dataclass(frozen=True)
class Holder:
    """The daemon that a lease file names."""

    file: Path
    pid: int
    machine: str
    since: str
    token: str

    def __str__(self) -> str:
        return f"process {self.pid} on {self.machine}, started {self.since}"

    def is_alive(self, within: float = EXPIRY) -> bool:
        """Whether its process exists, and has renewed the lease within so many seconds."""
        lock = self.file.with_name(f"{self.token}.lock")
        try:
            if time.time() - self.file.stat().st_mtime > within or not lock.exists():
                return False
            with FileLock(lock, timeout=0.05):  # The system frees it, however the process ends.
                return False
        except Timeout:
            return True
        except OSError:
            return False


class Lease:
    """One process's claim to be a project's daemon."""

    def __init__(self, project: Path) -> None:
        name = hashlib.sha256(bytes(project)).hexdigest()[:16]
        self.folder = folders.state_dir() / "daemons" / name
        self._token = uuid.uuid4().hex
        self._lock = FileLock(self.folder / f"{self._token}.lock", thread_local=False)
        self._number = 0

    def _file(self, number: int) -> Path:
        return self.folder / f"{number}.json"

    def _numbers(self) -> list[int]:
        return sorted(int(f.stem) for f in self.folder.glob("*.json") if f.stem.isdecimal())

    def _holder(self, number: int) -> Holder | None:
        try:
            record = json.loads(self._file(number).read_bytes())
            if record.pop("format") > _FORMAT:
                raise ConfigError(
                    f"A newer kernel-agent wrote {self._file(number)}. Upgrade this one."
                )
            return Holder(self._file(number), **record)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def owner(self) -> Holder | None:
        holder = self._holder(max(self._numbers(), default=0))
        return holder if holder and holder.is_alive() else None

    def take(self, *, replace: bool) -> Holder | None:
        """Take the lease. Returns the live daemon that it was taken from, if there is one."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock.acquire()
        record = {
            "format": _FORMAT,
            "pid": os.getpid(),
            "machine": socket.gethostname(),
            "since": time.strftime("%Y-%m-%d %H:%M:%S"),
            "token": self._token,
        }
        draft = self.folder / f"{self._token}.draft"
        try:
            draft.write_text(json.dumps(record), encoding="utf-8")
            while True:
                last = max(self._numbers(), default=0)
                holder = self._holder(last)
                holder = holder if holder and holder.is_alive() else None
                if holder and not replace:
                    raise ConfigError(
                        f"This project has a daemon: {holder}. Stop it, or pass --replace."
                    )
                with suppress(FileExistsError):  # Another was quicker, so look again.
                    os.link(draft, self._file(last + 1))
                    self._number = last + 1
                    self._remove_dead(before=last)
                    return holder
        finally:
            draft.unlink(missing_ok=True)

    def _remove_dead(self, before: int) -> None:
        for number in self._numbers():
            if number < before and (holder := self._holder(number)) and not holder.is_alive():
                with suppress(OSError):
                    holder.file.unlink()
                    holder.file.with_name(f"{holder.token}.lock").unlink()

    def renew(self) -> bool:
        """Renew the lease. Returns whether this process still owns the project."""
        with suppress(OSError):
            os.utime(self._file(self._number))
        holder = self._holder(max(self._numbers(), default=0))
        return holder is not None and holder.token == self._token

    def release(self) -> None:
        self._lock.release()
        with suppress(OSError):
            os.unlink(self._lock.lock_file)
