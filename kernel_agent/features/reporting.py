"""The host's end of `rt.log` and `rt.artifact`."""

import os
from collections.abc import Mapping

from kernel_agent.events import Notice
from kernel_agent.session.hooks import CellRun, Hook, HostCall


class Reporting(Hook):
    def host_calls(self) -> Mapping[str, HostCall]:
        return {
            "log": HostCall(self._log, recorded=False),
            "artifact": HostCall(self._artifact, recorded=False),
        }

    async def _log(self, run: CellRun, message: str, level: str = "info") -> None:
        text = self.state.secrets.mask(message)
        self.state.emit(Notice(text, "warning" if level in ("warning", "error") else "info"))

    async def _artifact(self, run: CellRun, path: str) -> None:
        name = os.path.relpath(path, self.state.kernel_cwd)
        run.cell.note(artifacts=[*(run.cell.meta.artifacts or ()), name])
