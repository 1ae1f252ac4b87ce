"""Record what a re-run needs in order to explain a difference: hashes and versions."""

import asyncio
import shlex
import threading
from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_agent.config.language import Text
from kernel_agent.errors import ConfigError
from kernel_agent.events import TurnResult
from kernel_agent.kernels import calls
from kernel_agent.kernels.calls import Watcher
from kernel_agent.session.commands import Command, Outcome
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

FORMATS = ("clean", "html", "markdown", "script")
_AT_ONCE = 2_000_000
"""Bytes that are hashed before a cell ends. The rest is hashed while the session goes on."""
_LAST_WAIT = 2.0
_HELP = Text(
    "Export the session: as a clean, verified notebook unless you name a format.",
    zh="导出会话：默认导出为经过验证的整洁笔记本。",
)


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
        from kernel_agent.runtime.replay.scratch_copy import digest

        noted, later, room = {}, {}, _AT_ONCE
        for name in names:
            if not (stamp := _stamp(self.state.cwd / name)):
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

    def commands(self) -> Iterable[Command]:
        usage = f"[{'|'.join(FORMATS)}] [PATH] [--allow-effects]"
        return [Command("export", _HELP, self._export, usage)]

    async def _export(self, argument: str) -> Outcome:
        from kernel_agent.api import reproduce

        state = self.state
        try:
            words = shlex.split(argument.replace("\\", "\\\\"))
        except ValueError as error:
            raise ConfigError(f"/export could not read its argument: {error}.") from None
        allow = "--allow-effects" in words
        words = [word for word in words if word != "--allow-effects"]
        to = words.pop(0) if words and words[0] in FORMATS else "clean"
        if len(words) > 1 or (words and not Path(words[0]).suffix):
            raise ConfigError(f"/export takes one of {', '.join(FORMATS)}, and then a file's name.")
        if not state.notebook.cells:
            raise ConfigError("The session is empty, so there is nothing to export.")
        state.notebook.refresh()
        state.flush()
        bench = reproduce.replay_config(state.notebook.path, state.cwd, state.settings, state.emit)
        link, settings = state.kernel.link, state.settings
        if to == "clean" and not link.owned and not link.remote:
            await state.kernel_started()
            python = await state.kernel.call(calls.interpreter)
            kernel = settings.kernel.model_copy(update={"python": python})
            settings = settings.model_copy(update={"kernel": kernel})
        bench = replace(bench, settings=settings, allow_effects=allow)
        output = state.cwd / Path(words[0]).expanduser() if words else None
        return Outcome((await reproduce.export_from(bench, to, output)).summary)


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}" if path.is_file() else ""


def _hash(folder: Path, stamps: dict[str, str], future: Future[dict[str, str]]) -> None:
    from kernel_agent.runtime.replay.scratch_copy import digest

    hashes = {name: digest(folder / name) for name in stamps}
    future.set_result(
        {
            f"{stamps[name]}:{name}": found
            for name, found in hashes.items()
            if found and _stamp(folder / name) == stamps[name]
        }
    )
