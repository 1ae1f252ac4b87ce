"""Keep track of a job's files: what was uploaded, what its cells wrote, and what they marked."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_agent.kernels import calls, transfer
from kernel_agent.kernels.calls import Watcher
from kernel_agent.session.hooks import CellRun, Hook, HostCall
from kernel_agent.session.state import SessionState

_MAX_NAMED = 20


@dataclass
class _Upload:
    source: Path
    name: str
    paths: list[str]
    """Where its files are, as the kernel names them."""
    kernel_token: str
    is_told: bool = False


class JobFiles(Hook):
    """Uploads files, again to a kernel that was replaced, and tells the model where they are."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self.root = ""
        """The folder that the kernel began in, to which the names of files are relative."""
        self._written: set[str] = set()
        self.artifacts: dict[str, None] = {}
        """The full paths that the latest turn passed to `rt.artifact`, in order."""
        self.uris: list[dict[str, Any]] = []
        self._uploads: list[_Upload] = []
        self._changed: set[str] = set()
        """The files that any cell wrote since the session was opened, as the records name them."""

    def written(self) -> set[str]:
        """The files that the latest turn's cells wrote, by their full paths in the kernel."""
        return set(map(self.full_path, self._written))

    def full_path(self, name: str) -> str:
        """A file's path in the kernel, in one spelling, whichever system that runs on."""
        path = name.replace("\\", "/")
        is_absolute = path.startswith("/") or path[1:3] == ":/"
        root = self.root.replace("\\", "/")
        return posixpath.normpath(path if is_absolute else f"{root}/{path}")

    def is_upload(self, path: str) -> bool:
        return any(path in map(self.full_path, upload.paths) for upload in self._uploads)

    async def upload(self, source: Path, name: str | None) -> list[str]:
        kernel = self.state.kernel
        paths = await transfer.upload(kernel, source, name)
        name = name or transfer.default_name(source)
        self._uploads = [upload for upload in self._uploads if upload.name != name]
        self._uploads.append(_Upload(source, name, paths, kernel.token))
        return paths

    async def on_kernel(self) -> None:
        state, kernel = self.state, self.state.kernel
        self.root = state.kernel_cwd if kernel.link.remote else str(state.cwd)
        for upload in self._uploads:
            if upload.kernel_token == kernel.token:
                continue
            sizes = await kernel.call(calls.file_sizes, root=self.root, paths=upload.paths)
            there = {p for p, size in zip(upload.paths, sizes, strict=True) if size is not None}
            if kernel.link.remote:  # Another disk may have another job's file of that name.
                changed = set(map(self.full_path, self._changed))
                there = {path for path in there if self.full_path(path) in changed}
            if len(there) < len(upload.paths):
                await transfer.upload(kernel, upload.source, upload.name, skip=there)
                upload.is_told = False
            upload.kernel_token = kernel.token

    async def before_turn(self, prompt: str) -> None:
        self._written, self.artifacts, self.uris = set(), {}, []
        await self.before_request()

    async def before_request(self) -> None:
        if untold := [upload for upload in self._uploads if not upload.is_told]:
            self.state.tell(_described(untold))
            for upload in untold:
                upload.is_told = True

    async def epoch_context(self) -> str:
        return _described(self._uploads) if self._uploads else ""

    async def after_cell(self, run: CellRun) -> None:
        effects = run.report.get(Watcher.EFFECTS) or {}
        self._written.update(effects.get("files_written", ()))
        self._changed.update(effects.get("files_written", ()))

    def host_calls(self) -> Mapping[str, HostCall]:
        return {
            "artifact": HostCall(self._artifact, recorded=False),
            "artifact_uri": HostCall(self._artifact_uri, recorded=False),
        }

    async def _artifact(self, run: CellRun, path: str) -> None:
        name = os.path.relpath(path, self.state.kernel_cwd)
        run.cell.note(artifacts=[*(run.cell.meta.artifacts or ()), name])
        self.artifacts[self.full_path(path)] = None

    async def _artifact_uri(self, run: CellRun, uri: str, type: str | None, metadata: Any) -> None:
        entry = {"uri": uri, "type": type, "metadata": metadata}
        self.uris.append(self.state.secrets.mask_json(entry))


def _described(uploads: list[_Upload]) -> str:
    lines = ["These were uploaded to the working folder. Use the names on the left."]
    for upload in uploads[:_MAX_NAMED]:
        slash = "/" if upload.source.is_dir() else ""
        lines.append(f"{upload.name + slash!r} is {os.fspath(upload.source)!r}")
    if len(uploads) > _MAX_NAMED:
        lines.append(f"And {len(uploads) - _MAX_NAMED} more, each under its own name.")
    return "\n".join(lines)
