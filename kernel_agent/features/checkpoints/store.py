"""A session's checkpoints in the user's cache: manifests, and pickles that only a kernel loads.

The pickles are stored in parts that are named by their hashes, so checkpoints share what is equal.
"""

import asyncio
import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from kernel_agent.config import folders
from kernel_agent.features.checkpoints import writer
from kernel_agent.notebook.store import Notebook
from kernel_agent.runtime.system import is_private, open_folder, try_lock


class Group(BaseModel):
    """Values that were pickled together."""

    names: list[list[str]]
    """For each value, the variables that hold it."""
    ends: list[int]
    """For each value, the offset at which its pickle ends."""
    size: Annotated[int, Field(ge=0)]
    parts: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]
    """The hash of each part of its bytes. It names a file, so its form is checked."""

    @model_validator(mode="before")
    @classmethod
    def _from_version_0_1(cls, data: Any) -> Any:
        if isinstance(data, dict) and "digest" in data:
            return data | {"parts": [data["digest"]]}
        return data

    @property
    def all_names(self) -> list[str]:
        return [name for aliases in self.names for name in aliases]


class Manifest(BaseModel):
    """Lists what a checkpoint holds, and the conditions under which it may be loaded."""

    model_config = ConfigDict(extra="ignore")

    saved_at: int = 0
    """A number that is higher for each later checkpoint."""
    step: str | None = None
    """The id of the agent's last cell behind it. A later checkpoint of that step replaces it."""
    notebook: str
    origin: str
    """Where the kernel ran. A pickle is code, and must not leave a sandbox or a gateway."""
    cells: dict[str, str]
    """The digest of each cell whose work this holds."""
    undone: list[str] = []
    """The cells that were undone at the time. Once one is redone, this is out of date."""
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

    @property
    def is_empty(self) -> bool:
        return not (self.groups or self.modules or self.lost)

    @property
    def names(self) -> list[str]:
        """The variables and imports that it holds."""
        saved = [*self.modules, *(name for group in self.groups for name in group.all_names)]
        return sorted(name for name in saved if name not in self.lost)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _is_private(path: Path) -> bool:
    return is_private(path.lstat())


def _read(folder: Path) -> list[Manifest]:
    """A folder's manifests, the newest first, but none that is damaged or open to other users."""
    found = []
    for path in folder.glob("manifest*.json"):
        with suppress(OSError, ValidationError):
            if all(map(_is_private, (folder.parent, folder, path))):
                found.append(Manifest.model_validate_json(path.read_bytes()))
    return sorted(found, key=lambda manifest: manifest.saved_at, reverse=True)


async def _lock(folder: Path, seconds: float, *, shared: bool) -> int | None:
    """Open a folder and lock it, unless that takes longer than `seconds`."""
    descriptor, deadline = open_folder(str(folder)), time.monotonic() + seconds
    try:
        while not try_lock(descriptor, shared=shared) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        if descriptor is not None:
            os.close(descriptor)
        raise
    return descriptor


class CheckpointStore:
    """Finds and reads the folder of one session's checkpoints. `writer` fills it.

    Anyone can copy a notebook's id, so the folder's name also depends on the notebook's path and
    the working folder.
    """

    def __init__(self, notebook: Notebook, cwd: Path) -> None:
        self._root = folders.cache_dir() / "checkpoints"
        self._session = _hash(notebook.meta.id, str(notebook.path.parent), str(cwd))
        self.folder = self._root / f"{self._session}-{_hash(notebook.path.name)}"

    async def manifests(self, seconds: float) -> list[Manifest]:
        """The checkpoints, the newest first, after waiting for the saves that are under way."""
        await self._follow_rename(seconds)
        await self._wait_for_saves(self.folder, seconds)
        return _read(self.folder)

    def failure(self, manifests: list[Manifest]) -> str:
        """Why the last save is not among these checkpoints. Empty if it is."""
        newest = max((manifest.saved_at for manifest in manifests), default=0)
        with suppress(OSError):
            if path := writer.latest_failure(self.folder, newest):
                return path.read_text(encoding="utf-8", errors="replace")
        return ""

    def note_start(self, saved_at: int) -> None:
        """Leave the reason that holds if this save's writer is never heard of again."""
        writer.put(self.folder / writer.failure_name(saved_at), b"it was cut off")

    async def _wait_for_saves(self, folder: Path, seconds: float) -> None:
        with suppress(OSError):
            if (descriptor := await _lock(folder, seconds, shared=False)) is not None:
                os.close(descriptor)

    async def _follow_rename(self, seconds: float) -> None:
        if self.folder.exists():
            return
        for other in self._root.glob(f"{self._session}-*"):
            await self._wait_for_saves(other, seconds)
            if (found := _read(other)) and not os.path.exists(found[0].notebook):
                with suppress(FileNotFoundError):  # Another of our saves has just moved it.
                    other.rename(self.folder)
                return

    async def open_for_saving(self, seconds: float) -> int | None:
        """Make the folder, and return a descriptor that holds off a resume until it is closed."""
        await self._follow_rename(seconds)
        for folder in (self._root, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_private(folder):
                raise PermissionError(f"{folder} is open to other users. Run chmod 700 on it")
        return await _lock(self.folder, seconds, shared=True)

    def read(self, group: Group) -> bytes | None:
        """The group's pickles. None if a part is gone or damaged."""
        parts = []
        for digest in group.parts:
            path = self.folder / digest
            try:
                parts.append(path.read_bytes())
            except OSError:
                return None
            if hashlib.sha256(parts[-1]).hexdigest() != digest:
                path.unlink(missing_ok=True)  # So that a later save writes it again.
                return None
        return b"".join(parts)

    def write(self, manifest: Manifest) -> None:
        path = self.folder / writer.manifest_name(manifest.saved_at)
        writer.put(path, manifest.model_dump_json().encode())
