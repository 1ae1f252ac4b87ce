"""Tell the model what the person is looking at, briefly, and only what is new."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kernel_agent.context import views
from kernel_agent.features.notices.updates import describe_variable
from kernel_agent.features.nudges import Check, Nudges
from kernel_agent.kernels import calls
from kernel_agent.lab.bodies import Editor, EditorCell
from kernel_agent.messages import Reply
from kernel_agent.session.hooks import Hook
from kernel_agent.session.state import SessionState

_SOURCE_ROOM = 8_000
_CELL_ROOM = 1_500
_FOCUS_ROOM = 12_000
_TRACEBACK_ROOM = 2_500
_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|([^\s,;?!]*[^\s,;?!.:)]))')


class Briefing(Hook):
    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self.editor: Editor | None = None
        self.action: str | None = None
        self._told: dict[str, str] = {}
        """The last thing said on each subject."""
        state.hooks.append(self)
        checks = state.feature(Nudges).checks
        checks[:] = [partial(self._unless_showing_code, check) for check in checks]

    async def _unless_showing_code(self, check: Check, reply: Reply) -> str | None:
        """An explanation or a fix ends in code that is meant to be read, and not run."""
        is_whole = reply.finish == "stop" and reply.message.text.strip()
        return None if self.action and is_whole else await check(reply)

    def _is_new(self, subject: str, text: str) -> bool:
        before, self._told[subject] = self._told.get(subject), text
        return before != text

    async def epoch_context(self) -> str:
        self._told.clear()
        return "\n".join(self._notebook(self.editor)) if self.editor else ""

    async def before_turn(self, prompt: str) -> None:
        state = self.state
        variables = await state.kernel.call(calls.list_variables, limit=1000)
        lines = list(self._notebook(self.editor)) if self.editor else []
        listed = ", ".join(map(describe_variable, variables[-40:]))
        # The first list in a kernel comes with its description.
        described = not self._is_new("kernel", state.kernel.token)
        if self._is_new("variables", listed) and described and not state.kernel.link.owned:
            lines.append(f"Variables now: {listed or 'none'}")
        lines += _mentions(prompt, variables)
        if self.action:
            lines.append(Path(__file__).with_name(f"{self.action}.md").read_text("utf-8").strip())
        if lines:
            state.tell("\n".join(lines))

    def _notebook(self, editor: Editor) -> Iterator[str]:
        if self._is_new("path", editor.path):
            yield (
                f"The person has the notebook {editor.path} open in an editor. Never write to that "
                "file: they insert your cells themselves."
            )
        yield from self._sources(editor)
        numbers = {cell.id: number for number, cell in enumerate(editor.cells, 1)}
        if editor.active in numbers:
            yield f"Their cursor is in cell {numbers[editor.active]}."
        if editor.selection.strip():
            yield f"They have selected:\n{views.clip(editor.selection, _CELL_ROOM * 2)}"
        failed = [cell for cell in editor.cells if cell.error]
        if self.action:
            failed = [cell for cell in failed if cell.id == editor.active]
        if last := max(failed, key=lambda cell: cell.count or 0, default=None):
            traceback = views.clip(views.plain(last.error), _TRACEBACK_ROOM)
            if self._is_new("error", traceback) or self.action:
                yield f"Their cell {numbers[last.id]} failed:\n{traceback}"

    def _sources(self, editor: Editor) -> Iterator[str]:
        """The cells that the model has not read, nearest the cursor first, as far as room goes."""
        cells = dict(enumerate(editor.cells, 1))
        at = next((n for n, cell in cells.items() if cell.id == editor.active), len(cells))
        room, shown, left_out = _SOURCE_ROOM, {}, 0
        for number in sorted(cells, key=lambda n: abs(n - at)):
            cell, subject = cells[number], f"cell {cells[number].id}"
            asked_about = number == at and self.action is not None
            if not cell.source.strip() or (
                self._told.get(subject) == cell.source and not asked_about
            ):
                continue
            text = _quote(number, cell, _FOCUS_ROOM if number == at else _CELL_ROOM)
            # Once the model has had a first look, an unread cell is worth sending only if near.
            far = "first look" in self._told and subject not in self._told and abs(number - at) > 5
            if number != at and (far or len(text) > room):
                left_out += 1
                continue
            room -= len(text)
            shown[number], self._told[subject] = text, cell.source
        self._told["first look"] = ""
        if shown:
            yield "Its cells, as they now stand:"
            yield from (shown[number] for number in sorted(shown))
            if left_out:
                yield f"[{left_out} cells further from the cursor are not shown.]"


def _quote(number: int, cell: EditorCell, room: int) -> str:
    unrun = ", not run" if cell.kind == "code" and cell.count is None else ""
    return f"--- cell {number} ({cell.kind}{unrun})\n{views.clip(cell.source, room)}"


def _mentions(prompt: str, variables: list[dict[str, str]]) -> Iterator[str]:
    named = {variable["name"]: variable for variable in variables}
    for name in dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(prompt)):
        if name in named:
            yield f"@{name} is the variable {describe_variable(named[name])}."
        elif "." in name or "/" in name:
            yield f"@{name} names a file, relative to the folder in which this session started."
