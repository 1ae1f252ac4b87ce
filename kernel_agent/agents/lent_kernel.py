"""A sandbox's kernel. A session may use it and restart it, but only the sandbox stops it."""

from functools import cache
from pathlib import Path
from typing import Any

from kernel_agent.config.settings import KernelSettings
from kernel_agent.errors import KernelError
from kernel_agent.events import CellStatus
from kernel_agent.kernels.calls import basic_watchers
from kernel_agent.kernels.execution import Execution
from kernel_agent.kernels.kernel import Kernel
from kernel_agent.kernels.link import Link

_CALL = (
    "(lambda shell: (lambda job: exec(job['source'], {'shell': shell, 'job': job}))"
    "(shell.kernel.get_parent()['metadata']['kernel_agent']['job']))(__import__('IPython')"
    ".get_ipython())"
)
_CLIPPING = {"stream": 500_000, "item": 100_000, "display": 100_000}


class CodeError(KernelError):
    """What was sent to the kernel raised, ran out of time or killed it."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


@cache
def _source() -> str:
    return Path(__file__).with_name("inside.py").read_text(encoding="utf-8") + "serve(shell, job)"


async def _refuse_host_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"error": "Nobody is there to answer.", "type": "EOFError"}


class LentKernel(Kernel):
    """A kernel that outlives the sessions that use it."""

    def __init__(self, link: Link, settings: KernelSettings, folder: str | None) -> None:
        super().__init__(link, settings, lambda event: None)
        self.folder = folder
        """Where each new kernel process goes to work. None until a temporary one is made."""
        self._entered = ""

    async def ready(self) -> None:
        await super().ready()
        if self._entered != self.token:
            self.folder = await self.serve("enter", 60, folder=self.folder)
            self._entered = self.token

    async def serve(
        self,
        function: str,
        seconds: float,
        printed: dict[str, list[str]] | None = None,
        /,
        **arguments: Any,
    ) -> Any:
        """Call a function of `inside.py`. Unlike `call`, it has a time limit and runs only once."""

        def collect(kind: str, content: dict[str, Any]) -> None:
            if kind == "stream" and printed is not None:
                printed[content["name"]].append(content["text"])

        job = {"source": _source(), "function": function, "arguments": arguments}
        watch = basic_watchers(_CLIPPING)
        options = {"id": "sandbox", "digest": "", "watch": watch, "job": job}
        execution = Execution(_CALL, seconds, options, collect, _refuse_host_call)
        await self.execute(execution)
        if execution.status is CellStatus.TIMEOUT:
            raise CodeError(f"It did not finish within {seconds:g} s.", timed_out=True)
        payloads = execution.reply.get("payload", ())
        answer = next((p for p in payloads if p.get("source") == "sandbox"), None)
        if answer is None:
            why = execution.lost or execution.reply.get("ename") or execution.status
            raise CodeError(f"The kernel gave no result: {why}.")
        if "error" in answer:
            raise CodeError(answer["error"])
        return answer["result"]

    async def close(self) -> None:
        """Do nothing, since the kernel outlives the session. `stop` ends it."""

    async def stop(self) -> None:
        await super().close()
