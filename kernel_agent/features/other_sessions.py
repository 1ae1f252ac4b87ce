"""The host's end of `rt.sessions`."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_agent.context import views
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.store import Notebook
from kernel_agent.session.hooks import CellRun, Hook, HostCall

if TYPE_CHECKING:
    from kernel_agent.features.catalog import Entry

_MAX_OUTPUT_LENGTH = 4_000
_MAX_READ_LENGTH = 200_000


class OtherSessions(Hook):
    """Lets a cell list, search and read the other sessions of the working folder."""

    def host_calls(self) -> Mapping[str, HostCall]:
        return {"sessions": HostCall(self._find), "sessions.read": HostCall(self._read)}

    def _others(self, words: str = "") -> Iterator["Entry"]:
        from kernel_agent.features import catalog

        found = catalog.sessions(self.state.settings, self.state.cwd, words)
        own = self.state.notebook.path
        return (entry for entry in found if entry.error is None and entry.path.resolve() != own)

    def _name(self, entry: "Entry") -> str:
        return Path(os.path.relpath(entry.path, self.state.cwd)).as_posix()

    async def _find(self, run: CellRun, words: str, limit: int) -> Any:
        entries = await asyncio.to_thread(lambda: list(islice(self._others(str(words)), limit)))
        rows = [
            {
                "name": self._name(entry),
                "title": entry.title,
                "modified": entry.modified.strftime("%Y-%m-%d %H:%M"),
                "turns": entry.turns,
                "excerpt": entry.excerpt,
            }
            for entry in entries
        ]
        return self.state.secrets.mask_json(rows)

    async def _read(self, run: CellRun, name: str, start: int, length: int, code: bool) -> str:
        text = self.state.secrets.mask(await asyncio.to_thread(self._text, name, code))
        start = max(0, len(text) + start) if start < 0 else start
        end = start + max(0, min(length, _MAX_READ_LENGTH))
        more = f"\n[{len(text) - end:,} more characters. start={end} reads on.]"
        return text[start:end] + (more if end < len(text) else "")

    def _text(self, name: str, code: bool) -> str:
        # Only what is listed can be read: the kernel may have no right to the rest of our disk.
        for entry in self._others():
            if name in (self._name(entry), entry.path.name, entry.path.stem):
                cells = Notebook(entry.path).cells
                return "\n\n".join(filter(None, (_quote(cell, code) for cell in cells)))
        raise LookupError(f"There is no other session {name!r}. rt.sessions() lists them.")


def _quote(cell: Cell, code: bool) -> str:
    if cell.role in (Role.SETUP, Role.NOTICE, Role.SUMMARY):
        return ""
    if cell.kind == "markdown":
        return f"[{cell.role or 'note'}]\n{cell.text}"
    if not code:
        return ""
    output = views.clip(views.outputs_text(cell.outputs), _MAX_OUTPUT_LENGTH)
    status = f", {cell.status}" if cell.status else ""
    return f"[cell{status}]\n{cell.source}" + (f"\n[output]\n{output}" if output else "")
