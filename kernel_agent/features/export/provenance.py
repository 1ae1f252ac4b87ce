"""Record what a re-run needs in order to explain a difference: hashes and versions."""

import asyncio
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from kernel_agent.events import TurnResult
from kernel_agent.kernels.calls import Watcher
from kernel_agent.runtime.stamps import digest, size_and_time
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

_AT_ONCE = 2_000_000
"""Bytes that are hashed before a cell ends. The rest is hashed while the session goes on."""
_LAST_WAIT = 2.0


class Provenance(Hook):
    """A file that is not hashed in time goes by its size and modification time."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._known: dict[str, tuple[str, str]] = {}
        self._hashing: list[Future[dict[str, str]]] = []

    async def before_cell(self, run: CellRun) -> None:
        run.watch[Watcher.PROVENANCE] = None

    async def after_cell(self, run: CellRun) -> None:
        found: dict[str, Any] = dict(run.report.get(Watcher.PROVENANCE, {}))
        effects = run.cell.meta.effects or {}
        names = [*effects.get("files_written", ()), *effects.get("files_read", ())]
        if names and not self.state.kernel.link.remote:
            found["files"] = self._note(names)
        run.cell.note(provenance={key: value for key, value in found.items() if value} or None)

    def _note(self, names: list[str]) -> dict[str, str]:
        noted, later, room = {}, {}, _AT_ONCE
        for name in names:
            if not (stamp := size_and_time(self.state.cwd / name)):
                continue
            size, known = int(stamp.partition(":")[0]), self._known.get(name, ("", ""))
            if size <= room:  # Again each time, since a quick rewrite may keep size and time.
                room -= size
                self._known[name] = stamp, digest(self.state.cwd / name) or stamp
            elif known[0] != stamp:
                later[name] = stamp
                self._known[name] = stamp, stamp
            noted[name] = self._known[name][1]
        if later:
            self._hashing.append(future := Future[dict[str, str]]())
            threading.Thread(
                target=_hash, args=(self.state.cwd, later, future), daemon=True
            ).start()
        return noted

    def _take_hashes(self) -> None:
        notebook = self.state.notebook
        for future in [future for future in self._hashing if future.done()]:
            self._hashing.remove(future)
            earlier = notebook.meta.hashes
            notebook.note(hashes=(earlier if isinstance(earlier, dict) else {}) | future.result())

    async def after_turn(self, result: TurnResult) -> TurnResult:
        self._take_hashes()
        return result

    async def on_close(self) -> None:
        if self._hashing:
            await asyncio.to_thread(wait, self._hashing, _LAST_WAIT)
            self.state.notebook.refresh()
            self._take_hashes()


def _hash(folder: Path, stamps: dict[str, str], future: Future[dict[str, str]]) -> None:
    hashes = {name: digest(folder / name) for name in stamps}
    future.set_result(
        {
            f"{stamps[name]}:{name}": found
            for name, found in hashes.items()
            if found and size_and_time(folder / name) == stamps[name]
        }
    )
