"""The host's end of `input`, `getpass`, `rt.ask`, `rt.submit` and `rt.output`."""

import re
from collections.abc import Mapping

from kernel_agent.context import views
from kernel_agent.notebook.cells import FAILS_TAG
from kernel_agent.session.hooks import CellRun, Hook, HostCall

_NOBODY = "Nobody is there to answer. Go on without asking, or say what you need."


class CoreCalls(Hook):
    def host_calls(self) -> Mapping[str, HostCall]:
        return {
            "input": HostCall(self._input),
            "getpass": HostCall(self._getpass, recorded=False),
            "ask": HostCall(self._ask),
            "submit": HostCall(self._submit, recorded=False),
            "output": HostCall(self._output),
        }

    async def _input(self, run: CellRun, prompt: str) -> str:
        return await self._ask(run, prompt, [])

    async def _ask(self, run: CellRun, question: str, choices: list[str]) -> str:
        answer = await self.state.ask_person("input", question, choices)
        if answer is None:
            raise EOFError(_NOBODY)
        return answer

    async def _getpass(self, run: CellRun, prompt: str) -> str:
        # It is never recorded, so a re-run with nobody there fails here, and should go on.
        run.cell.tag(FAILS_TAG)
        password = await self.state.ask_person("password", prompt)
        if password is None:
            raise EOFError(_NOBODY)
        self.state.secrets.add(password)
        return password

    async def _submit(self, run: CellRun, text: str) -> None:
        self.state.submitted = self.state.secrets.mask(text)

    async def _output(
        self, run: CellRun, cell: str, start: int, length: int, find: str | None
    ) -> str:
        found = self.state.notebook.get(str(cell))
        if found is None:
            raise LookupError(f"There is no cell with the id {cell!r}.")
        text = views.outputs_text(found.outputs)
        if find is not None:
            text = "\n".join(filter(re.compile(find).search, text.splitlines()))
        return text[start:][:length]
