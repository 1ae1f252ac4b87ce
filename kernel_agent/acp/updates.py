"""A session's events, or its notebook, as the updates that a client shows."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from acp import schema

from kernel_agent import events
from kernel_agent.acp import content
from kernel_agent.context import views
from kernel_agent.events import CellResult, CellStatus
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.outputs import settle

_PACE = 0.25
"""Seconds between updates of a running cell, each of which replaces all its content."""
_LIVE_TEXT = 8_000


def said(text: str) -> schema.AgentMessageChunk:
    block = content.text_block(text)
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=block)


def _thought(text: str) -> schema.AgentThoughtChunk:
    block = content.text_block(text)
    return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=block)


def _started(cell_id: str, code: str) -> schema.ToolCallStart:
    return schema.ToolCallStart(
        session_update="tool_call",
        tool_call_id=cell_id,
        title=content.title(code),
        kind="execute",
        status="in_progress",
        content=content.cell_content(code),
        raw_input={"code": code},
    )


def _progress(cell_id: str, **fields: Any) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(
        session_update="tool_call_update", tool_call_id=cell_id, **fields
    )


def _finished(code: str, result: CellResult, root: Path) -> schema.ToolCallProgress:
    shown = content.cell_content(code, result.text, result.outputs)
    return _progress(
        result.cell_id,
        title=content.title(code),  # A question may have taken its place.
        status="completed" if result.status is CellStatus.OK else "failed",
        content=[*shown, *content.edits(result.diffs, root)],
        locations=[schema.ToolCallLocation(path=str(root / name)) for name in result.diffs],
        raw_output=result.text,
    )


class Relay:
    """`root` is the folder from which diffs name their files."""

    def __init__(self, send: Callable[[Any], None], root: Path) -> None:
        self._send, self._root = send, root
        self.running: events.CellStarted | None = None
        self._printed = ""
        self._due: asyncio.TimerHandle | None = None
        self._gap = ""
        """What parts the next words from those before, since a client joins all chunks."""
        self._mid_reply = False
        self._job = ""

    def aside(self, text: str) -> None:
        """Words of ours, as a paragraph among the model's."""
        if text:
            self._send(said((self._gap or "\n\n" * self._mid_reply) + text))
            self._gap = "\n\n"

    def waits_for(self, question: events.Question) -> None:
        """Some clients show only the call beside their buttons, so it must carry the question."""
        if "\n" in question.text:
            self._notice(question.text)
        if self.running:
            self._printed = ""
            self._send(_progress(self.running.cell_id, title=content.asked(question.text)))

    def begin(self) -> None:
        self._gap, self._mid_reply = "", False

    def take(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(text):
                self._send(said(self._gap + text))
                self._gap, self._mid_reply = "", True
            case events.ReasoningDelta(text):
                self._send(_thought(text))
            case events.ReplyFinished() if self._mid_reply:
                self._gap, self._mid_reply = "\n\n", False
            case events.Retrying(reason):
                self._notice(f"Trying again. {reason}")
            case events.Notice(text):
                self._notice(text)
            case events.Progress(label) if label != self._job:
                self._job = label
                self._notice(label)
            case events.CellStarted(cell_id, code):
                self.running, self._printed = event, ""
                self._send(_started(cell_id, code))
            case events.CellOutput(_, output):
                more = output.get("text") or f"{views.outputs_text([output])}\n"
                self._printed = settle(self._printed + more)[-_LIVE_TEXT:]
                self._due = self._due or asyncio.get_running_loop().call_later(_PACE, self._show)
            case events.CellFinished(result) if self.running:
                self._send(_finished(self.running.code, result, self._root))
                self.running = None
            case events.TurnFinished(result):
                if self.running:  # It was stopped before it began.
                    self._send(_progress(self.running.cell_id, status="failed"))
                    self.running = None
                if result.exit_reason is events.ExitReason.SUBMITTED:
                    self.aside(content.fenced(result.output))

    def _notice(self, text: str) -> None:
        self.aside(content.fenced(text, "text"))

    def _show(self) -> None:
        self._due = None
        if self.running and self._printed:
            shown = content.cell_content(self.running.code, views.plain(self._printed))
            self._send(_progress(self.running.cell_id, content=shown))


def history(cells: Iterable[Cell], root: Path) -> Iterator[Any]:
    for cell in cells:
        if isinstance(reasoning := cell.meta.reasoning, str):
            yield _thought(reasoning)
        if cell.role is Role.ASSISTANT:
            yield said(cell.text)
        elif cell.role is Role.USER or (cell.role is None and cell.kind == "markdown"):
            images = (content.image_block(i.media_type, i.data) for i in views.cell_images(cell))
            for block in list[Any]((content.text_block(cell.text), *images)):
                yield schema.UserMessageChunk(session_update="user_message_chunk", content=block)
        elif cell.role in (Role.CALL, None) and cell.source.strip():
            text = views.fixed_view(cell) or views.outputs_text(cell.outputs)
            stored = cell.meta.diffs  # Metadata is anyone's to edit.
            diffs = {k: str(v) for k, v in stored.items()} if isinstance(stored, dict) else {}
            status = cell.status or CellStatus.OK
            yield _started(cell.id, cell.source)
            result = CellResult(cell.id, status, cell.outputs, text, diffs=diffs)
            yield _finished(cell.source, result, root)
