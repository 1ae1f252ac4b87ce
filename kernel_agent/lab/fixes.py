"""Turn the answer to Fix into a proposal. Only the person's editor ever applies it."""

import difflib
import re

from kernel_agent.config.models import LOCAL_PROVIDER
from kernel_agent.errors import ConfigError
from kernel_agent.events import CellStatus, ExitReason, Notice, TurnResult
from kernel_agent.lab.bodies import EditorCell
from kernel_agent.notebook.cells import Role
from kernel_agent.session.hooks import Hook
from kernel_agent.session.state import SessionState

_BLOCK = re.compile(r"^(`{3,})(\w*)[ \t]*\n(.*?)\n\1[ \t]*$", re.MULTILINE | re.DOTALL)


class Fixes(Hook):
    """Stores the corrected cell from a Fix turn in the answer's metadata."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self.target: EditorCell | None = None
        self.notebook = ""
        state.hooks.append(self)

    async def after_turn(self, result: TurnResult) -> TurnResult:
        state, target = self.state, self.target
        if target is None or result.exit_reason is not ExitReason.ANSWERED:
            return result
        blocks = [m for m in _BLOCK.finditer(result.output) if m[2] in ("", "py", "python")]
        after = blocks[-1][3] if blocks else self._last_run()
        before = state.secrets.mask(target.source)
        if before != target.source:
            state.emit(Notice("This cell holds a secret, so it is for you to edit.", "warning"))
        elif after is None or after.strip() == before.strip():
            state.emit(Notice("The model proposed no change to the cell."))
        else:
            cell = next(c for c in reversed(state.notebook.cells) if c.role is Role.ASSISTANT)
            after = state.secrets.mask(after)
            fix = {"notebook": self.notebook, "cell": target.id, "before": before, "after": after}
            cell.note(fix=fix)
            state.notebook.changed(cell)
        return result

    def _last_run(self) -> str | None:
        """The turn's last successful cell, if the model has no tool calls.

        Such a model's fenced code is always run, so it can show a fix only by running it.
        """
        endpoint = self.state.models.endpoint()
        if not endpoint.tools or endpoint.provider == LOCAL_PROVIDER:
            for cell in reversed(self.state.notebook.cells):
                if cell.role is Role.USER:
                    break
                if cell.role is Role.CALL and cell.status is CellStatus.OK:
                    return cell.source
        return None

    def record_verdict(self, cell_id: str, verdict: str) -> None:
        notebook = self.state.notebook
        cell = notebook.get(cell_id)
        if cell is None or cell.meta.fix is None:
            raise ConfigError("That fix is no longer in the session.")
        cell.note(fix=cell.meta.fix | {"verdict": verdict})
        notebook.changed(cell)
        self.state.save()


def diff(before: str, after: str) -> str:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="")
    return "\n".join(list(lines)[2:])
