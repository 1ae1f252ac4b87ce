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

_UPDATE_SECONDS = 0.25
"""Seconds between updates of a running cell, each of which replaces all its content."""
_LIVE_OUTPUT_CHARS = 8_000


def _agent_message(text: str) -> schema.AgentMessageChunk:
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
    """Turns live events into updates. The paths in diffs are relative to `root`."""

    def __init__(self, send: Callable[[Any], None], root: Path) -> None:
        self._send, self._root = send, root
        self.running: events.CellStarted | None = None
        self._printed = ""
        self._output_timer: asyncio.TimerHandle | None = None
        self._separator = ""
        """Goes before the next text, since a client joins all chunks into one message."""
        self._mid_reply = False
        self._progress_label = ""

    def send_paragraph(self, text: str) -> None:
        """Send text of our own, as a separate paragraph in the model's message."""
        if text:
            separator = "\n\n" if self._mid_reply else self._separator
            self._send(_agent_message(separator + text))
            self._separator = "\n\n"

    def on_question(self, question: events.Question) -> None:
        """Make the question the running call's title, since some clients show nothing else."""
        if "\n" in question.text:
            self._notice(question.text)
        if self.running:
            self._printed = ""
            self._send(_progress(self.running.cell_id, title=content.question_title(question.text)))

    def start_prompt(self) -> None:
        self._separator, self._mid_reply = "", False

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(text):
                self._send(_agent_message(self._separator + text))
                self._separator, self._mid_reply = "", True
            case events.ReasoningDelta(text):
                self._send(_thought(text))
            case events.ReplyFinished() if self._mid_reply:
                self._separator, self._mid_reply = "\n\n", False
            case events.Retrying(reason):
                self._notice(f"Trying again. {reason}")
            case events.Notice(text):
                self._notice(text)
            case events.Progress(label) if label != self._progress_label:
                self._progress_label = label
                self._notice(label)
            case events.CellStarted(cell_id, code):
                self.running, self._printed = event, ""
                self._send(_started(cell_id, code))
            case events.CellOutput(_, output):
                more = output.get("text") or f"{views.outputs_text([output])}\n"
                self._printed = settle(self._printed + more)[-_LIVE_OUTPUT_CHARS:]
                self._output_timer = self._output_timer or asyncio.get_running_loop().call_later(
                    _UPDATE_SECONDS, self._send_output
                )
            case events.CellFinished(result) if self.running:
                self._send(_finished(self.running.code, result, self._root))
                self.running = None
            case events.TurnFinished(result):
                if self.running:  # It was stopped before it began.
                    self._send(_progress(self.running.cell_id, status="failed"))
                    self.running = None
                if result.exit_reason is events.ExitReason.SUBMITTED:
                    self.send_paragraph(content.fenced(result.output))

    def _notice(self, text: str) -> None:
        self.send_paragraph(content.fenced(text, "text"))

    def _send_output(self) -> None:
        self._output_timer = None
        if self.running and self._printed:
            shown = content.cell_content(self.running.code, views.plain(self._printed))
            self._send(_progress(self.running.cell_id, content=shown))


def history(cells: Iterable[Cell], root: Path) -> Iterator[Any]:
    """Yield the updates that show a saved notebook."""
    for cell in cells:
        if cell.meta.reasoning is not None:
            yield _thought(cell.meta.reasoning)
        if cell.role is Role.ASSISTANT:
            yield _agent_message(cell.text)
        elif cell.role is Role.USER or (cell.role is None and cell.kind == "markdown"):
            images = (content.image_block(i.media_type, i.data) for i in views.cell_images(cell))
            for block in list[Any]((content.text_block(cell.text), *images)):
                yield schema.UserMessageChunk(session_update="user_message_chunk", content=block)
        elif cell.role in (Role.CALL, None) and cell.source.strip():
            text = views.fixed_view(cell) or views.outputs_text(cell.outputs)
            diffs = {name: str(diff) for name, diff in (cell.meta.diffs or {}).items()}
            status = cell.status or CellStatus.OK
            yield _started(cell.id, cell.source)
            result = CellResult(cell.id, status, cell.outputs, text, diffs=diffs)
            yield _finished(cell.source, result, root)
