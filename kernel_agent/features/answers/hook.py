"""The host's end of `rt.answer`."""

from collections.abc import Mapping

from kernel_agent.events import CellStatus
from kernel_agent.kernels.calls import Watcher
from kernel_agent.notebook.cells import Role
from kernel_agent.session.hooks import Answer, CellRun, Hook, HostCall


class Answers(Hook):
    """Takes the text that a cell of the model's passes to `rt.answer`, if the cell succeeds."""

    def host_calls(self) -> Mapping[str, HostCall]:
        return {"answer": HostCall(self._answer, recorded=False)}

    async def before_cell(self, run: CellRun) -> None:
        if run.cell.role is Role.CALL:
            run.watch[Watcher.RT] = {"in_turn": True}

    async def _answer(self, run: CellRun, text: str) -> None:
        if run.answer is not None:
            raise ValueError("A cell can call rt.answer only once. Join the parts into one text.")
        text = self.state.secrets.mask(text)
        run.answer = Answer(text, text)

    async def after_cell(self, run: CellRun) -> None:
        if run.answer is None:
            return
        if run.status is not CellStatus.OK:
            run.answer = None
            run.notes.append("The answer was not shown, because the cell did not succeed.")
        elif self.state.submitted is not None:
            run.answer = None
            run.notes.append("The answer was not shown, because the cell called rt.submit too.")
        else:
            run.notes.append("The answer was shown.")
