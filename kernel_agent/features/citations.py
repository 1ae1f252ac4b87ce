"""Say where each figure in an answer came from, and flag those that no cell printed."""

from dataclasses import replace
from typing import TYPE_CHECKING

from kernel_agent.events import Notice, TurnResult
from kernel_agent.notebook.cells import Role
from kernel_agent.session.hooks import Hook
from kernel_agent.text import well_formed

if TYPE_CHECKING:
    from kernel_agent.export.sources.linking import PrintedNumbers


class Citations(Hook):
    """Adds the sources of its figures to each answer, and warns of figures that have none."""

    _printed: "PrintedNumbers | None" = None

    async def after_turn(self, result: TurnResult) -> TurnResult:
        if not any(map(str.isdigit, result.output)):
            return result
        from kernel_agent.export.sources import linking

        state, cells = self.state, self.state.notebook.cells
        self._printed = self._printed or linking.PrintedNumbers()
        sources = shown = self._printed.sources(result.output, cells)
        text = well_formed(state.secrets.mask(result.output))
        if text != result.output:  # Masking moves the offsets.
            shown = self._printed.sources(text, cells)
        said = (cell for cell in reversed(cells) if cell.role in (Role.ASSISTANT, Role.USER))
        answer = next(said, None)
        if shown and answer and answer.role is Role.ASSISTANT and answer.text == text:
            footer = linking.footer(shown, cells)
            answer.data["source"] = answer.body + footer
            answer.note(sources=shown, footer=footer)
            state.notebook.changed(answer)
        if missing := [source["text"] for source in shown if source["cell_id"] is None]:
            state.emit(
                Notice(
                    f"In the answer, but printed by no cell: {linking.format_figures(missing)}",
                    "warning",
                )
            )
        return replace(result, sources=sources)
