"""The conversation as a pure function of the notebook."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_agent.context import views
from kernel_agent.events import CellStatus
from kernel_agent.messages import (
    TOOL_NAME,
    AssistantMessage,
    Message,
    Purpose,
    Request,
    ToolCall,
    ToolResult,
    UserMessage,
)
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.store import Notebook


def base_system_prompt() -> str:
    return Path(__file__).with_name("system.md").read_text(encoding="utf-8").strip()


@dataclass(frozen=True)
class Block:
    """Cells that are kept or dropped together: one whole reply, or all between two replies."""

    cells: Sequence[Cell]
    messages: Sequence[Message]


class History:
    """Converts a notebook's cells to messages.

    It keeps what it has converted, so that a step costs the same however long the session is.
    """

    def __init__(self, notebook: Notebook, shown_text: int) -> None:
        self._notebook = notebook
        self._limit = shown_text
        self._edits_seen = 0
        self._reset()

    def _reset(self) -> None:
        self._blocks: list[Block] = []
        self._messages: list[Message] = []
        self._call_ids: set[str] = set()
        self._system = ""
        self._cells_read = 0
        self._source = self._notebook.cells  # Reloading the file replaces this list.

    def request(self, purpose: Purpose = "turn") -> Request:
        self._update()
        return Request(self._system or base_system_prompt(), tuple(self._messages), purpose)

    @property
    def blocks(self) -> Sequence[Block]:
        """The current epoch, in the order in which it is sent."""
        self._update()
        return self._blocks

    @property
    def has_system_prompt(self) -> bool:
        return any(cell.meta.system is not None for cell in self._notebook.cells)

    def _update(self) -> None:
        """Convert the new cells, or all of them after an edit or a new summary."""
        notebook = self._notebook
        edits, self._edits_seen = notebook.edits[self._edits_seen :], len(notebook.edits)
        stale = self._source is not notebook.cells or any(
            place < self._cells_read and notebook.cells[place].role is not Role.SETUP
            for place in edits
        )
        new = notebook.cells[self._cells_read :]
        if stale or any(cell.role is Role.SUMMARY for cell in new):
            self._reset()
            new = notebook.cells
        for cell in new:
            if (system := cell.meta.system) is not None:
                self._system = system
        cells = [c for c in (new if self._cells_read else _epoch(new)) if c.role is not Role.SETUP]
        self._cells_read = len(notebook.cells)
        if cells and self._blocks and _same_block(self._blocks[-1].cells[-1], cells[0]):
            cells = [*self._pop().cells, *cells]
        for group in _grouped(cells):
            block = Block(
                group, self._reply(group) if _is_reply(group[0]) else self._user_messages(group)
            )
            self._blocks.append(block)
            self._messages += block.messages

    def _pop(self) -> Block:
        block = self._blocks.pop()
        del self._messages[len(self._messages) - len(block.messages) :]
        self._call_ids -= {m.call_id for m in block.messages if isinstance(m, ToolResult)}
        return block

    def _user_messages(self, cells: Sequence[Cell]) -> list[Message]:
        text = "\n\n".join(filter(None, map(self._quote, cells)))
        images = tuple(image for cell in cells for image in views.cell_images(cell))
        return [UserMessage(text, images)] if text or images else []

    def _quote(self, cell: Cell) -> str:
        """Return the text that the model gets for a cell that it did not write."""
        if cell.role is Role.USER:
            return cell.text
        if cell.role in (Role.NOTICE, Role.SUMMARY):
            return f"<{cell.role}>\n{cell.text}\n</{cell.role}>"
        if cell.meta.quiet or not (cell.source.strip() or cell.outputs):
            return ""
        shown = cell.meta.view if views.is_fixed(cell) else views.render(cell, self._limit)
        output = f"\n<output>\n{shown}\n</output>" if shown else ""
        source = views.clip(cell.text, self._limit)
        return f'<cell id="{cell.id}" type="{cell.kind}">\n{source}{output}\n</cell>'

    def _reply(self, cells: Sequence[Cell]) -> list[Message]:
        """Convert one reply to an assistant message, followed by the result of each call."""
        head, calls, results = cells[0], [], []
        for cell in cells:
            if cell.role is Role.CALL:
                calls.append(call := self._call(cell))
                results.append(self._result(cell, call.id))
        text = head.text if head.role is Role.ASSISTANT else ""
        # Signed reasoning is valid only with the original reply, so an edit drops it.
        intact = head.meta.reply_digest == reply_digest(cells)
        native = (head.meta.native or {}) if intact else {}
        reasoning = (head.meta.reasoning or "") if intact else ""
        return [AssistantMessage(text, tuple(calls), reasoning, native), *results]

    def _call(self, cell: Cell) -> ToolCall:
        call_id = cell.meta.call_id or cell.id
        if call_id in self._call_ids:  # A copied cell, or a server that reuses its ids.
            call_id = f"call_{cell.id}"
        self._call_ids.add(call_id)
        is_foreign = cell.meta.agent is not None  # An external agent called one of its own tools.
        if (is_foreign or cell.status is CellStatus.INVALID) and cell.kind == "raw":
            return ToolCall(call_id, cell.meta.tool or TOOL_NAME, cell.body)
        arguments: dict[str, str | float] = {"code": cell.source}
        if cell.meta.timeout_s is not None:
            arguments["timeout_s"] = cell.meta.timeout_s
        return ToolCall(call_id, TOOL_NAME, json.dumps(arguments, ensure_ascii=False))

    def _result(self, cell: Cell, call_id: str) -> ToolResult:
        text = views.fixed_view(cell)
        if text is not None:
            # An undone call keeps the status that the model saw.
            failed = (cell.meta.undone or cell.status) != CellStatus.OK
        else:
            shown = views.render(cell, self._limit - 100) or "(no output)"
            text = f"[The person has edited this cell or its outputs]\n{shown}"
            failed = any(output["output_type"] == "error" for output in cell.outputs)
        return ToolResult(call_id, text, views.cell_images(cell), is_error=failed)


def reply_digest(cells: Sequence[Cell]) -> str:
    """Return a value that changes when any of a reply's cells is edited."""
    return "".join(cell.source_digest[:6] for cell in cells)


def _epoch(cells: Sequence[Cell]) -> list[Cell]:
    """The last summary, the cells that it keeps verbatim, and all that follows it."""
    at = next((n for n in reversed(range(len(cells))) if cells[n].role is Role.SUMMARY), None)
    if at is None:
        return list(cells)
    first = next((n for n in range(at) if cells[n].id == cells[at].meta.keep_from), at)
    kept = [cell for cell in cells[first:at] if cell.role is not Role.SUMMARY]
    return [cells[at], *kept, *cells[at + 1 :]]


def _is_reply(cell: Cell) -> bool:
    return cell.role in (Role.ASSISTANT, Role.CALL)


def _same_block(before: Cell, cell: Cell) -> bool:
    if not _is_reply(cell):
        return not _is_reply(before)
    same = before.meta.reply == cell.meta.reply
    return cell.role is Role.CALL and _is_reply(before) and same


def _grouped(cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    group: list[Cell] = []
    for cell in cells:
        if group and not _same_block(group[-1], cell):
            yield group
            group = []
        group.append(cell)
    if group:
        yield group
