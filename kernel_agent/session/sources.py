"""Say where each figure in an answer came from, and flag those that no cell printed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from kernel_agent.events import Notice, TurnResult
from kernel_agent.notebook.cells import Cell, Role, clean
from kernel_agent.session.hooks import Hook

if TYPE_CHECKING:
    from kernel_agent.export.numbers import Printed, Source

_NAMED = 12


class Sources(Hook):
    _printed: "Printed | None" = None

    async def after_turn(self, result: TurnResult) -> TurnResult:
        if not any(map(str.isdigit, result.output)):
            return result
        from kernel_agent.export.numbers import Printed

        state, cells = self.state, self.state.notebook.cells
        self._printed = self._printed or Printed()
        sources = shown = self._printed.sources(result.output, cells)
        text = clean(state.secrets.mask(result.output))
        if text != result.output:  # Masking moves the offsets.
            shown = self._printed.sources(text, cells)
        said = (cell for cell in reversed(cells) if cell.role in (Role.ASSISTANT, Role.USER))
        answer = next(said, None)
        if shown and answer and answer.role is Role.ASSISTANT and answer.text == text:
            self._annotate(answer, shown)
        if missing := [source["text"] for source in shown if source["cell_id"] is None]:
            state.emit(
                Notice(f"In the answer, but printed by no cell: {_some(missing)}", "warning")
            )
        return replace(result, sources=sources)

    def _annotate(self, answer: Cell, sources: list["Source"]) -> None:
        notebook = self.state.notebook
        by_cell: dict[str | None, list[str]] = {}
        for source in sources:
            # As code, so that two dollar signs don't make a formula.
            by_cell.setdefault(source["cell_id"], []).append(f"`{source['text']}`")
        footer = ""
        if missing := by_cell.pop(None, None):
            footer += f"\n\n> ⚠️ **Printed by no cell:** {_some(missing)}"
        links = [
            f"{_some(texts)} from [{_label(cell)}](#cell-id={cell.id})"
            for cell_id, texts in by_cell.items()
            if (cell := notebook.get(cell_id or ""))
        ]
        if links:
            footer += f"\n\n<sub>Sources: {' · '.join(links)}</sub>"
        answer.data["source"] = answer.body + footer
        answer.note(sources=sources, footer=footer)
        notebook.changed(answer)


def _label(cell: Cell) -> str:
    return f"cell {cell.data.get('execution_count') or cell.id}"


def _some(texts: Iterable[str]) -> str:
    unique = list(dict.fromkeys(texts))
    more = f" and {len(unique) - _NAMED} more" if len(unique) > _NAMED else ""
    return ", ".join(unique[:_NAMED]) + more
