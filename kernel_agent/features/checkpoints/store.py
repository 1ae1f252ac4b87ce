"""A session's checkpoint in the user's cache: a manifest, and pickles that only a kernel loads."""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kernel_agent.config import folders
from kernel_agent.config.checkpoint import CheckpointSettings
from kernel_agent.notebook import files
from kernel_agent.notebook.store import Notebook
from kernel_agent.runtime.system import is_private

_MANIFEST = "manifest.json"


class Group(BaseModel):
    """Values that were pickled together."""

    names: list[list[str]]
    """For each value, the variables that hold it."""
    ends: list[int]
    """For each value, the offset at which its pickle ends."""
    size: Annotated[int, Field(ge=0)]
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """The kernel chooses it and it names a file, so its form is checked."""

    @property
    def all_names(self) -> list[str]:
        return [name for aliases in self.names for name in aliases]


class Manifest(BaseModel):
    """Lists what a checkpoint holds, and the conditions under which it may be loaded."""

    model_config = ConfigDict(extra="ignore")

    notebook: str
    origin: str
    """Where the kernel ran. A pickle is code, and must not leave a sandbox or a gateway."""
    cells: dict[str, str]
    """The digest of each cell whose work this holds."""
    altered: bool
    """Whether it also holds the work of cells that had been changed or removed by then."""
    python: str
    cwd: str
    path: list[str]
    modules: dict[str, str]
    submodules: list[str]
    groups: list[Group]
    lost: dict[str, str]
    """The reason for each variable that was not saved or not loaded."""


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _is_private(path: Path) -> bool:
    return is_private(path.lstat())


def _read(folder: Path) -> Manifest | None:
    """Read a folder's manifest. None if it is missing, damaged or open to other users."""
    with suppress(OSError, ValidationError):
        if all(map(_is_private, (folder.parent, folder, folder / _MANIFEST))):
            return Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
    return None


class CheckpointStore:
    """Reads and writes the folder of one session's checkpoint.

    Anyone can copy a notebook's id, so the folder's name also depends on the notebook's path and
    the working folder.
    """

    def __init__(self, notebook: Notebook, cwd: Path) -> None:
        self._root = folders.cache_dir() / "checkpoints"
        self._session = _hash(notebook.meta.id, str(notebook.path.parent), str(cwd))
        self._folder = self._root / f"{self._session}-{_hash(notebook.path.name)}"

    def manifest(self) -> Manifest | None:
        """Read the manifest, after moving the checkpoint if the notebook was renamed."""
        if not self._folder.exists():
            for other in self._root.glob(f"{self._session}-*"):
                if (found := _read(other)) and not os.path.exists(found.notebook):
                    other.rename(self._folder)  # The notebook was renamed.
                    break
        return _read(self._folder)

    def has(self, group: Group) -> bool:
        return (self._folder / group.digest).exists()

    def read(self, group: Group) -> bytes:
        """The group's pickles. Empty if the file is gone, which the kernel reports as damage."""
        with suppress(OSError):
            return (self._folder / group.digest).read_bytes()
        return b""

    def put(self, name: str, data: bytes) -> None:
        """Write one file of the checkpoint, atomically and for this user alone."""
        for folder in (self._root, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_private(folder):
                raise PermissionError(f"{folder} is open to other users. Run chmod 700 on it")
        partial = files.beside(self._folder / name, "tmp")
        with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
        partial.replace(self._folder / name)

    def write(self, manifest: Manifest) -> None:
        self.put(_MANIFEST, manifest.model_dump_json().encode())

    def delete_unused(self, manifest: Manifest) -> None:
        """Delete the pickles that were replaced."""
        needed = {_MANIFEST, *(group.digest for group in manifest.groups)}
        for file in self._folder.iterdir():
            if file.name not in needed:
                file.unlink(missing_ok=True)

    def prune(self, settings: CheckpointSettings) -> None:
        """Delete the oldest of other sessions' checkpoints."""
        found = []
        for folder in self._root.iterdir():
            with suppress(OSError):  # Another session may be at work on it.
                size = sum(file.stat().st_size for file in folder.iterdir())
                found.append((folder.stat().st_mtime, size, folder))
        total, oldest = 0, time.time() - settings.keep_days * 86_400
        for used, size, folder in sorted(found, reverse=True):
            total += size
            if folder != self._folder and (total > settings.max_total or used < oldest):
                shutil.rmtree(folder, ignore_errors=True)
