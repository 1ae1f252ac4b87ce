"""The host's end of `rt.cells` and `rt.source`."""

import re
from collections.abc import Mapping

from kernel_agent.context import views
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.session.hooks import CellRun, Hook, HostCall

_LINE = 120


class Recall(Hook):
    def host_calls(self) -> Mapping[str, HostCall]:
        return {"cells": HostCall(self._cells), "source": HostCall(self._source)}

    async def _cells(self, run: CellRun, find: str | None, last: int) -> list[str]:
        try:
            pattern = re.compile(find or r"\S")
        except re.error as error:
            raise ValueError(f"`find` is not a regular expression: {error}.") from None
        notebook = self.state.notebook
        rows: list[str] = []
        for cell in reversed(notebook.cells[: notebook.place(run.cell)]):
            if len(rows) >= last:
                break
            if cell.role is not Role.SETUP and (line := _matching_line(cell, pattern)):
                rows.append(f"{cell.id} {cell.role or 'person'}: {line}")
        return [self.state.secrets.mask(row) for row in reversed(rows)]

    async def _source(self, run: CellRun, cell: str, start: int, length: int) -> str:
        found = self.state.notebook.get(str(cell))
        if found is None:
            raise LookupError(f"There is no cell with the id {cell!r}. rt.cells() lists them.")
        return self.state.secrets.mask(found.text)[start:][:length]


def _matching_line(cell: Cell, pattern: re.Pattern[str]) -> str:
    lines = f"{cell.text}\n{views.outputs_text(cell.outputs)}".splitlines()
    for line in lines:
        if match := pattern.search(line):
            return line[max(0, match.start() - _LINE // 2) :][:_LINE].strip()
    return ""
