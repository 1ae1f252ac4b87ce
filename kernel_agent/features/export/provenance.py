"""Record what a re-run needs in order to explain a difference: hashes and versions."""

import asyncio
import os
import threading
import time
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any

from kernel_agent import limits
from kernel_agent.events import TurnResult
from kernel_agent.kernels.calls import Watcher
from kernel_agent.runtime.stamps import digest, size_and_time, stamp
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

_BYTES_HASHED_AT_ONCE = 2_000_000
"""Bytes that are hashed before a cell ends. The rest is hashed while the session goes on."""
_CHANGED_SINCE = "0:0"
"""A size and time that match no file, for one that was written again before it was hashed."""
_SETTLE_SECONDS = 0.2
"""A large file that changes again this soon, as a log does, is not worth hashing yet."""
_WAIT_ON_CLOSE = 2.0
"""Seconds that closing a session waits for unfinished hashes."""


class Provenance(Hook):
    """Records the hashes of each cell's files and the versions of its packages.

    Large files are hashed in the background. Until then, their size and time are recorded.
    """

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._known: dict[str, tuple[str, str]] = {}
        """For each file: its size and time when last seen, and what was recorded for it."""
        self._hashing: list[Future[dict[str, str]]] = []
        self._closing = threading.Event()

    async def before_cell(self, run: CellRun) -> None:
        run.watch[Watcher.PROVENANCE] = None

    async def after_cell(self, run: CellRun) -> None:
        found: dict[str, Any] = dict(run.report.get(Watcher.PROVENANCE, {}))
        effects = run.cell.meta.effects or {}
        names = [*effects.get("files_written", ()), *effects.get("files_read", ())]
        if names and not self.state.kernel.link.remote:
            if len(names) > limits.FILES_RECORDED_AT_ONCE:
                run.deferred.append(partial(self._add_files, run.cell.id, names, time.time_ns()))
            else:
                found["files"] = self._hashes_or_stamps(names)
        run.cell.note(provenance={key: value for key, value in found.items() if value} or None)

    async def _add_files(self, cell_id: str, names: list[str], ended: int) -> None:
        def work() -> dict[str, str]:
            files = self._hashes_or_stamps(names)
            for name in files:
                now = stamp(os.path.join(self.state.cwd, name), follow_links=True)
                if now is None or min(now.mtime, now.ctime) > ended:
                    files[name] = _CHANGED_SINCE
            return files

        files = await asyncio.to_thread(work)
        if files and (cell := self.state.notebook.get(cell_id)) is not None:
            cell.note(provenance={**(cell.meta.provenance or {}), "files": files})
            self.state.notebook.changed(cell)

    def _hashes_or_stamps(self, names: list[str]) -> dict[str, str]:
        noted, later, bytes_left = {}, {}, _BYTES_HASHED_AT_ONCE
        for name in names:
            path = os.path.join(self.state.cwd, name)  # Cheaper than a Path, over many files.
            if not (found := size_and_time(path)):
                continue
            size, known = int(found.partition(":")[0]), self._known.get(name, ("", ""))
            if size <= bytes_left:  # Always hashed, since a quick rewrite may keep size and time.
                bytes_left -= size
                self._known[name] = found, digest(path) or found
            elif known[0] != found:
                later[name] = found
                self._known[name] = found, found
            noted[name] = self._known[name][1]
        if later:
            self._hashing.append(future := Future[dict[str, str]]())
            arguments = (self.state.cwd, later, future, self._closing)
            threading.Thread(target=_hash, args=arguments, daemon=True).start()
        return noted

    def _take_hashes(self) -> None:
        notebook = self.state.notebook
        for future in [future for future in self._hashing if future.done()]:
            self._hashing.remove(future)
            notebook.note(hashes=(notebook.meta.hashes or {}) | future.result())

    async def after_turn(self, result: TurnResult) -> TurnResult:
        self._take_hashes()
        return result

    async def on_close(self) -> None:
        self._closing.set()
        if self._hashing:
            await asyncio.to_thread(wait, self._hashing, _WAIT_ON_CLOSE)
            self.state.notebook.refresh()
            self._take_hashes()


def _hash(
    folder: Path, stamps: dict[str, str], future: Future[dict[str, str]], closing: threading.Event
) -> None:
    closing.wait(_SETTLE_SECONDS)
    unchanged = (name for name in stamps if size_and_time(folder / name) == stamps[name])
    hashes = {name: digest(folder / name) for name in unchanged}
    future.set_result(
        {
            f"{stamps[name]}:{name}": found
            for name, found in hashes.items()
            if found and size_and_time(folder / name) == stamps[name]
        }
    )
