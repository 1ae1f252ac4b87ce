"""Write external agents' events into the notebook, which is the session's one history."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from kernel_agent.agent_programs.report import AgentEvent, Label
from kernel_agent.config.settings import LimitSettings
from kernel_agent.context import views
from kernel_agent.errors import ConfigError, NotebookError
from kernel_agent.events import CellStatus
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.outputs import stream
from kernel_agent.notebook.store import Notebook
from kernel_agent.session.transcript import note_effects, now

_FOOTER_CHARACTERS = 600


class EventRecorder:
    """Turns an external agent's events into cells."""

    def __init__(self, notebook: Notebook, cwd: Path, limits: LimitSettings) -> None:
        self.notebook, self._cwd, self._limits = notebook, cwd, limits
        self._calls: dict[str, Cell] = {}
        self.turn: str | None = None
        """The turn that undo knows the run by: the id of its prompt, or else of its start."""
        self.calls_text: list[str] = []
        """What the agent has reported of its calls since it started."""

    def open(self) -> None:
        """Lock and check the notebook. The lock keeps a session to one active run."""
        notebook = self.notebook
        notebook.claim()
        if notebook.size > self._limits.notebook:
            raise NotebookError(f"{notebook.path} is past limits.notebook. Start another session.")
        if first := setup.main_setup(notebook):
            recorded = (notebook.path.parent / (first.meta.cwd or ".")).resolve()
            if recorded != self._cwd and recorded.is_dir():
                raise ConfigError(
                    f"A session has one workspace, and that of {notebook.path} is {recorded}. "
                    "Name that with --cwd, or start another session."
                )

    def prompt(self, text: str) -> Cell | None:
        notebook = self.notebook
        setup.ensure_setup(notebook, setup.relative(self._cwd, notebook.path))
        if notebook.meta.id is None:
            notebook.note(id=uuid.uuid4().hex)
        if not text:
            return None
        cell = notebook.append(Cell.prose(Role.USER, text, time=now()))
        self.turn = cell.id
        return cell

    def mark_start(self) -> Cell:
        """Make the notice that the agent starts, the last cell, the holder of its effects."""
        cell, self.calls_text = self.notebook.cells[-1], []
        self.turn = self.turn or cell.id
        cell.note(turn=self.turn)
        self.notebook.changed(cell)
        self.notebook.save()  # If we are killed, undo must still know of this turn.
        return cell

    def note_effects(
        self, start: Cell, effects: Mapping[str, list[str]], mask: Callable[[str], str]
    ) -> None:
        note_effects(start, effects, mask)
        self.notebook.changed(start)

    def add(self, event: AgentEvent) -> None:
        meta = {"agent": event.agent, "label": event.label.value, "event": event.kind}
        if event.kind == "call":
            self.calls_text.append(event.text)
            self._calls[event.call] = self._add_call(event, meta)
        elif event.kind == "result":
            self._add_result(self._calls.pop(event.call), event)
        elif event.kind == "text":
            text = views.clip(event.text, self._limits.stored_text)
            cell = Cell.prose(Role.ASSISTANT, f"{event.tag}\n\n{text}")
            cell.note(reply=cell.id, **meta)
            self.notebook.append(cell)
        else:
            text = views.clip(event.text, self._limits.shown_text)
            lead = " Its screen showed:\n" if event.kind == "screen" else " "
            cell = Cell.prose(Role.NOTICE, f"{event.tag}{lead}{text}")
            cell.note(**meta)
            self.notebook.append(cell)
        self.notebook.save()

    def _add_call(self, event: AgentEvent, meta: dict[str, str]) -> Cell:
        """Add a call as a raw cell, since it is not Python and a re-run must skip it."""
        cell, before = Cell.code(event.text, Role.CALL, tool=event.tool), self.notebook.cells[-1]
        reply = before.meta.reply if before.role is Role.ASSISTANT else None
        cell.note(call_id=f"call_{cell.id}", reply=reply or cell.id, turn=self.turn, **meta)
        cell.retire(CellStatus.RUNNING)
        return self.notebook.append(cell)

    def _add_result(self, cell: Cell, event: AgentEvent) -> None:
        status = CellStatus.OK if event.ok else CellStatus.ERROR
        if event.label is Label.SYNTHETIC:
            status = CellStatus.UNKNOWN
        # A viewer shows neither a raw cell's outputs nor its metadata.
        shown = views.clip(views.plain(event.text), _FOOTER_CHARACTERS)
        footer = f"\n\n{event.tag} {cell.meta.tool}: {status}\n{shown}".rstrip()
        cell.data["source"] += footer
        cell.note(footer=footer, status=status.value, result_label=event.label.value)
        cell.set_outputs([stream(views.clip(event.text, self._limits.stored_text), "stdout")])
        view = views.render(cell, self._limits.shown_text) or "(no output)"
        views.fix(cell, f"{event.tag}\n{view}")
        self.notebook.changed(cell)

    def close(self) -> None:
        try:
            self.notebook.flush()
        finally:
            self.notebook.release()
