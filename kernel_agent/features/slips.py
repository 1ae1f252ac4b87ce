"""Have each cell checked for silent mistakes with data, and pass on the warnings."""

from kernel_agent.kernels.calls import Watcher
from kernel_agent.session.hooks import CellRun, Hook

_MAX_TOLD = 6


class Slips(Hook):
    """Stores a cell's warnings in its metadata, and adds them to what the model reads."""

    async def before_cell(self, run: CellRun) -> None:
        settings = self.state.settings.data
        if settings.warnings:
            run.watch[Watcher.SLIPS] = {"values": settings.values}

    async def after_cell(self, run: CellRun) -> None:
        found = self.state.secrets.mask_json(run.report.get(Watcher.SLIPS) or [])
        run.cell.note(warnings=found or None)
        texts = list(dict.fromkeys(warning["text"] for warning in found))
        run.notes += [f"Warning: {text}" for text in texts[:_MAX_TOLD]]
        if len(texts) > _MAX_TOLD:
            run.notes.append(f"And {len(texts) - _MAX_TOLD} more warnings.")
