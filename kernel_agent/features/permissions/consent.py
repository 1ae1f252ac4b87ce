"""Settle a change to the person's variables that a cell's text did not show."""

import asyncio
from collections.abc import Sequence

from kernel_agent.errors import KernelError
from kernel_agent.events import CellStatus, Notice
from kernel_agent.features.permissions.approvals import variable_risk
from kernel_agent.features.permissions.hook import Guard
from kernel_agent.kernels import calls
from kernel_agent.kernels.calls import Watcher
from kernel_agent.session.hooks import CellRun, Hook


class Consent(Hook):
    """Asks whether to keep such a change, and otherwise has the kernel put the variables back.

    It comes after the features that record the cell, since Stop may end it while it asks.
    """

    async def after_cell(self, run: CellRun) -> None:
        if not (names := run.report.get(Watcher.OWNERSHIP)):
            return
        listed = ", ".join(f"`{name}`" for name in names)
        refusal: str | None = "The turn was stopped."
        try:
            if run.status is not CellStatus.INTERRUPTED:
                question = (
                    f"This cell has changed {listed}, which the agent did not make. Allow it?"
                )
                refusal = await self.state.feature(Guard).approvals.settle(
                    [variable_risk(name) for name in names], run.cell.source, question
                )
        finally:
            await asyncio.shield(self._settle(run, names, refusal))

    async def _settle(self, run: CellRun, names: Sequence[str], refusal: str | None) -> None:
        state = self.state
        try:
            left = await state.kernel.call(
                calls.settle_unasked, cell=run.cell.id, keep=refusal is None
            )
        except KernelError as error:
            left = dict.fromkeys(names, str(error).rstrip("."))
        if refusal is None:
            return
        back = ", ".join(f"`{name}`" for name in names if name not in left)
        lines = ["The cell changed variables that the agent did not make."]
        if back:
            lines.append(f"Put back: {back}, along with the cell's other variables.")
        lines += [f"Not put back, `{name}`: {reason}." for name, reason in sorted(left.items())]
        if run.changes in run.notes:
            run.notes.remove(run.changes)
        run.status, run.changes = CellStatus.REFUSED, ""  # A re-run must skip it too.
        if left:
            run.changes = state.secrets.mask(f"not put back: {', '.join(sorted(left))}")
            run.cell.note(changes=run.changes)
        else:
            run.cell.note(changes=None, put_back=run.cell.data.get("execution_count"))
        if written := (run.cell.meta.effects or {}).get("files_written"):
            lines.append(f"The files that it wrote stay: {', '.join(written[:5])}.")
        text = state.secrets.mask(" ".join(lines))
        run.notes.append(f"{text} {refusal}")
        state.emit(Notice(text, "warning"))
