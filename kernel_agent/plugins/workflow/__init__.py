"""Workflows: graphs of steps that outlast a crash, as `rt.workflow`, `/workflow` and an action."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from kernel_agent import KernelAgentError
from kernel_agent.plugin import Outcome, Plugin, Section, Text, action, command, helper

if TYPE_CHECKING:
    from kernel_agent.plugins.workflow.runs import Runs


class Workflow(Plugin):
    """A resumable graph of agent, code and review steps.

    rt.workflow.run({"name": "report", "steps": {
        "total": {"code": "sum(amounts)"},
        "draft": {"agent": "Write a line about {total}.", "needs": ["total"]},
        "check": {"review": "Publish this? {draft}", "needs": ["draft"]},
        "save": {"code": "rt.write('report.md', draft)", "needs": ["check"]},
    }}, inputs={"amounts": [1, 2]})

    A step starts once those that it `needs` are done, in a new kernel. Inputs and earlier steps'
    outputs are variables there, and fill in {name} in a prompt or a question. A code step's output
    is its last expression, and an agent's is its answer; `"returns": "name"` takes a variable
    instead. Only the person can approve a review.
    """

    class Settings(Section):
        parallel: PositiveInt = 4
        """The most steps of one run that have a kernel at a time."""

    @cached_property
    def _runs(self) -> "Runs":
        from kernel_agent.plugins.workflow.runs import Runs

        return Runs(self.host)

    async def stop(self) -> None:
        if "_runs" in vars(self):
            await self._runs.close()

    # These change nothing themselves: each step's cells are held to the mode.
    @action
    @helper(read_only=True, slow=True, typed=True)
    async def run(self, workflow: Any, inputs: dict[str, Any] | None = None) -> dict[str, Any]:
        """Run a workflow, given as a dict or as a YAML, TOML or JSON file of the project.

        Returns `id`, `status` (done, waiting or rejected), `steps`, `outputs` and `notes`. A failed
        step raises, with the id to resume. An interrupted run of the same workflow is continued.
        """
        return _raise_if_stuck(await self._runs.start(workflow, inputs))

    @helper(read_only=True, slow=True, typed=True)
    async def resume(
        self, id: str, workflow: Any = None, retry: str | None = None
    ) -> dict[str, Any]:
        """Go on with a run. Failed steps are tried again, and finished ones are kept.

        With a corrected `workflow`, the steps that changed run again, with all that follows them.
        A code step whose outcome is unknown runs again only if `retry` names it.
        """
        if retry is not None:
            what = f"repeat the step {retry!r} of the workflow {id!r}, which may have run already"
            await self.host.permit(f"retry.{id}.{retry}", what)
        decision = None if retry is None else ("retry", str(retry), "")
        return _raise_if_stuck(await self._runs.resume(id, workflow, decision))

    @helper(read_only=True)
    async def status(self, id: str | None = None) -> Any:
        """One run with its outputs, or a list of the project's runs."""
        return await (self._runs.listed() if id is None else self._runs.report(id))

    @command(
        "workflow",
        Text("Run, resume or review a workflow", zh="运行、继续或审核工作流"),
        "[run FILE [KEY=VALUE ...] | ID | resume|approve|reject|retry|skip|forget ID [STEP]]",
        slow=True,
    )
    async def _command(self, line: str) -> Outcome:
        from kernel_agent.plugins.workflow import slash

        return await slash.run(self._runs, line)


def _raise_if_stuck(report: dict[str, Any]) -> dict[str, Any]:
    from kernel_agent.plugins.workflow.reports import describe

    if report["status"] in ("failed", "interrupted"):
        raise KernelAgentError(describe(report))
    return report
