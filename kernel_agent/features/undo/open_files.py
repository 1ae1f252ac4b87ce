"""Find the files that running programs use, which undo must not replace or remove."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from kernel_agent.runtime.stamps import stamp, start_time

KERNEL = "the session's kernel"
IN_TRANSACTION = "a connection has a transaction open on it"
_SQLITE_HEADER = b"SQLite format 3\0"
_COMPANION = re.compile(r"(.+)[-.](wal|shm|journal|lock|tmp)")


def main_file(name: str) -> str | None:
    """The database to which a file of this name would belong, as `a.db.wal` does to `a.db`."""
    found = _COMPANION.fullmatch(name)
    return found and found[1]


def may_be_kernels(reason: str) -> bool:
    """Whether a file that was left for this reason may be in use by the session's kernel."""
    return reason == IN_TRANSACTION or reason.startswith(KERNEL)


def is_sqlite(path: Path) -> bool:
    found = stamp(str(path))
    if found is None or not stat.S_ISREG(found.mode) or not os.access(path, os.R_OK | os.W_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _from_proc(root: str) -> Iterator[tuple[str, int, bool]]:
    """Each open file under `root`, its process, and whether that would see or spoil a change."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if (path := os.readlink(link := f"/proc/{pid}/fd/{descriptor}")).startswith(
                        root
                    ):
                        yield path, int(pid), bool(os.lstat(link).st_mode & stat.S_IWUSR)
            # A mapped file needs no descriptor. A library that is only loaded can be replaced.
            for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines():
                if root in line and (fields := line.split(maxsplit=5))[1].endswith("s"):
                    yield fields[-1], int(pid), True


def _from_psutil() -> Iterator[tuple[str, int, bool]]:
    import psutil  # type: ignore[import-untyped]  # ipykernel requires it.

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                yield file.path, process.pid, True


def _locked_inodes() -> dict[int, set[int]]:
    """The minor device numbers on which each inode is locked. Other users' locks are among them."""
    found: dict[int, set[int]] = {}
    with suppress(OSError):
        for minor, inode in re.findall(r" \w+:(\w+):(\d+) ", Path("/proc/locks").read_text()):
            found.setdefault(int(inode), set()).add(int(minor, 16))
    return found


class OpenFiles:
    """The files under a folder that some process has open or locked now.

    `kernels` are the start times of the session's kernels, whose ids a sandbox hides.
    """

    def __init__(self, root: Path, kernels: Collection[str]) -> None:
        self._root, self._kernels = root, kernels
        self._beyond_kernel: set[str] = set()
        self._locked = _locked_inodes()
        self._holders: dict[tuple[int, int], int] = {}
        self._locked_folders: dict[Path, int] = {}
        prefix = os.path.join(root, "")
        held = _from_proc(prefix) if os.path.isdir("/proc/self/fd") else _from_psutil()
        for path, pid, is_writer in held:
            if path.startswith(prefix) and os.path.isfile(path):
                with suppress(OSError):
                    status, folder = os.stat(path), Path(path).parent
                    if start_time(pid) not in kernels:
                        self._beyond_kernel.add(path[len(prefix) :])
                    # A mere reader keeps the old content when the file is replaced.
                    if is_writer or self._is_locked(status):
                        self._holders[status.st_dev, status.st_ino] = pid
                    # A database that is a folder, such as RocksDB's, locks one file for them all.
                    is_lock_file = "lock" in Path(path).name.lower() and self._is_locked(status)
                    if is_lock_file and folder != root and main_file(Path(path).name) is None:
                        self._locked_folders[folder] = pid

    def _is_locked(self, status: os.stat_result) -> bool:
        minors = self._locked.get(status.st_ino)
        return minors is not None and os.minor(status.st_dev) in minors

    def is_held_beyond_kernel(self, name: str) -> bool:
        return name in self._beyond_kernel

    def _who(self, pid: int) -> str:
        return KERNEL if start_time(pid) in self._kernels else f"process {pid}"

    def why_in_use(self, name: str) -> str | None:
        """A clause that says who uses the file at this relative path, or None if nobody does."""
        path = self._root / name
        if path.parent in self._locked_folders:
            return f"{self._who(self._locked_folders[path.parent])} has a lock on its folder"
        for candidate in filter(None, (name, main_file(name))):
            what = "it" if candidate == name else candidate
            with suppress(OSError):
                status = os.lstat(self._root / candidate)
                if (pid := self._holders.get((status.st_dev, status.st_ino))) is not None:
                    return f"{self._who(pid)} has {what} open"
                if self._is_locked(status):
                    return f"a process has {what} locked"
        return None
