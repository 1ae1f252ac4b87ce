"""Give the model the project's AGENTS.md, and a folder's own once its work gets there."""

import base64
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePath, PurePosixPath

from kernel_agent.events import Notice
from kernel_agent.features.notices import instructions
from kernel_agent.kernels import calls
from kernel_agent.kernels.calls import Watcher
from kernel_agent.runtime import rules
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState
from kernel_agent.text import Decoded, decode

_MAX_LISTED_FOLDERS = 12


@lru_cache(maxsize=32)  # The rules are read again for each turn, and have seldom changed.
def _decode(encoded: str) -> Decoded:
    data = base64.b64decode(encoded)
    return decode(data, truncated=len(data) == rules.MAX_BYTES)


class Rules(Hook):
    """Tracks the folders that the session has worked in, and gives the model their rules."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._root = self._start = ""
        """Where the kernel's rules are looked for, and where the kernel began, on its own disk."""
        self._visited: set[str] = set()
        self._last_cwd = ""
        self._nested: list[str] | None = None
        self._is_stale = False
        self._warned: set[str] = set()

    @property
    def _is_outside_project(self) -> bool:
        """Whether the kernel works outside the project."""
        return self.state.kernel.link.remote or not self.state.cwd.is_relative_to(
            self.state.project
        )

    async def on_kernel(self) -> None:
        state = self.state
        self._start = state.kernel_cwd if state.kernel.link.remote else str(state.cwd)
        self._root = self._start if self._is_outside_project else str(state.project)
        self._last_cwd = ""
        self._visit(self._start)

    def _visit(self, folder: str) -> list[str]:
        """Mark a folder and its parents as visited. Returns those that are new."""
        path = PurePath(os.path.normpath(os.path.join(self._start, folder)))
        if not path.is_relative_to(self._root):
            return []
        relative = path.relative_to(self._root)
        new = {f.as_posix() for f in (relative, *relative.parents)} - self._visited
        self._visited |= new
        return sorted(new)

    async def _read(self, folders: list[str]) -> dict[str, str]:
        """Return the folders' files of rules as base64, from the disk that the kernel works on."""
        if not self.state.kernel.link.remote:
            return rules.read(self._root, folders)
        found: dict[str, str] = await self.state.kernel.call(
            calls.read_rules, root=self._root, folders=folders
        )
        return found

    async def instructions(self) -> Mapping[str, str]:
        state, remote = self.state, self.state.kernel.link.remote
        known = (PurePosixPath(name) for name in instructions.told(state))
        self._visited |= {name.parent.as_posix() for name in known if name.name in rules.NAMES}
        found = await self._read(sorted(self._visited))
        if self._is_outside_project:
            found = rules.read(str(state.project), ["."]) | found
        parts = {}
        for name, encoded in found.items():
            decoded = _decode(encoded)
            text = decoded.text.replace("\r\n", "\n").replace("\r", "\n").strip()
            if not text:
                continue
            folder = PurePosixPath(name).parent.as_posix()
            scope = "this project" if folder == "." else f"work in {folder}/"
            doubt = f" (not UTF-8, and perhaps misread as {decoded.encoding})"
            source = name + doubt if decoded.guessed else name
            parts[name] = f"The rules for {scope}, from {source}:\n{text}"
            self._warn_once(name, parts[name], decoded)
        if self._nested is None:
            self._nested = (
                await state.kernel.call(calls.find_rules, root=self._root)
                if remote
                else rules.find(self._root)
            )
        if nested := self._nested:
            more = ", and more" if len(nested) > _MAX_LISTED_FOLDERS else ""
            parts["rule files"] = (
                f"These folders have an {rules.NAME} of their own, which you get on entering or "
                f"touching them: {', '.join(nested[:_MAX_LISTED_FOLDERS])}{more}"
            )
        return parts

    def _warn_once(self, name: str, text: str, decoded: Decoded) -> None:
        """Tell the user if the model gets only a part of a file, or may get it misread."""
        if name in self._warned:
            return
        faults = []
        if len(text) > instructions.MAX_LENGTH:
            faults.append(
                f"is cut to {instructions.MAX_LENGTH:,} characters for the model. Shorten it."
            )
        if decoded.guessed:
            faults.append(
                f"is not UTF-8. It was read as {decoded.encoding}, which is a guess, so the model "
                "may get other text than you wrote. Save it as UTF-8."
            )
        for fault in faults:
            self._warned.add(name)
            self.state.emit(Notice(f"{name} {fault}", "warning"))

    async def before_turn(self, prompt: str) -> None:
        self._nested = None

    async def after_cell(self, run: CellRun) -> None:
        record = run.report.get(Watcher.EFFECTS) or {}
        changed = [*record.get("files_written", ()), *record.get("files_deleted", ())]
        touched = {path.rpartition("/")[0] for path in (*changed, *record.get("files_read", ()))}
        if self._last_cwd != self.state.kernel_cwd:
            self._last_cwd = self.state.kernel_cwd
            touched.add(self._last_cwd)
        new = [f for folder in touched for f in self._visit(folder)]
        edited = any(path.rpartition("/")[2] in rules.NAMES for path in changed)
        if edited or (new and (self.state.kernel.link.remote or rules.read(self._root, new))):
            self._is_stale = True

    async def before_request(self) -> None:
        if self._is_stale:
            self._is_stale = False
            await self.state.ready()
            await instructions.update(self.state)
