"""Find the files that running programs use, which undo must not replace or remove."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_COMPANION = re.compile(r"(.+)[-.](wal|shm|journal|lock|tmp)")


def main_file(name: str) -> str | None:
    """The database to which a file of this name would belong, as `a.db.wal` does to `a.db`."""
    found = _COMPANION.fullmatch(name)
    return found and found[1]


def _from_proc(root: str) -> Iterator[tuple[str, int]]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    yield os.readlink(f"/proc/{pid}/fd/{descriptor}"), int(pid)
            # A mapped file needs no descriptor. A library that is only loaded can be replaced.
            for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines():
                if root in line and (fields := line.split(maxsplit=5))[1].endswith("s"):
                    yield fields[-1], int(pid)


def _from_psutil() -> Iterator[tuple[str, int]]:
    import psutil  # ipykernel requires it.

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                yield file.path, process.pid


def _locked_inodes() -> dict[int, set[int]]:
    """The minor device numbers on which each inode is locked. Other users' locks are among them."""
    found: dict[int, set[int]] = {}
    with suppress(OSError):
        for minor, inode in re.findall(r" \w+:(\w+):(\d+) ", Path("/proc/locks").read_text()):
            found.setdefault(int(inode), set()).add(int(minor, 16))
    return found


class OpenFiles:
    """The files under a folder that some process has open or locked now."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._locked = _locked_inodes()
        self._holders: dict[tuple[int, int], int] = {}
        self._locked_folders: dict[Path, int] = {}
        prefix = os.path.join(root, "")
        for path, pid in _from_proc(prefix) if os.path.isdir("/proc/self/fd") else _from_psutil():
            if path.startswith(prefix) and os.path.isfile(path):
                with suppress(OSError):
                    status, folder = os.stat(path), Path(path).parent
                    self._holders[status.st_dev, status.st_ino] = pid
                    # A database that is a folder, such as RocksDB's, locks one file for them all.
                    is_lock_file = "lock" in Path(path).name.lower() and self._is_locked(status)
                    if is_lock_file and folder != root and main_file(Path(path).name) is None:
                        self._locked_folders[folder] = pid

    def _is_locked(self, status: os.stat_result) -> bool:
        minors = self._locked.get(status.st_ino)
        return minors is not None and os.minor(status.st_dev) in minors

    def why_in_use(self, name: str) -> str | None:
        """A clause that says who uses the file at this relative path, or None if nobody does."""
        path = self._root / name
        if path.parent in self._locked_folders:
            return f"process {self._locked_folders[path.parent]} has a lock on its folder"
        for candidate in filter(None, (name, main_file(name))):
            what = "it" if candidate == name else candidate
            with suppress(OSError):
                status = os.lstat(self._root / candidate)
                if (pid := self._holders.get((status.st_dev, status.st_ino))) is not None:
                    return f"process {pid} has {what} open"
                if self._is_locked(status):
                    return f"a process has {what} locked"
        return None
