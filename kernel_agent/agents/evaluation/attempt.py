"""One attempt at one task: set it up, let the agent work, and judge what came of it."""

from pathlib import Path

from kernel_agent.agents.contract import Agent, AgentResult
from kernel_agent.agents.conversation import as_cells, read_messages
from kernel_agent.agents.evaluation import scoring
from kernel_agent.agents.evaluation.results import TaskAttempt
from kernel_agent.agents.evaluation.tasks import Task
from kernel_agent.agents.sandbox import Sandbox
from kernel_agent.config.secrets import Secrets
from kernel_agent.errors import KernelAgentError
from kernel_agent.events import ExitReason
from kernel_agent.messages import AssistantMessage, Message, UserMessage
from kernel_agent.notebook.store import Notebook

_FINISHED = (None, ExitReason.ANSWERED, ExitReason.SUBMITTED)


async def make_attempt(
    attempt: TaskAttempt, task: Task, source: Path, sandbox: Sandbox, agent: Agent | None
) -> None:
    """Do the task and fill in `attempt`. With no agent, the task's own solution is tried."""
    settings = sandbox.loaded.settings
    await _set_up(task, source, sandbox)
    prompt = task.prompt
    if task.check is None:
        form = Path(__file__).with_name("answer.md").read_text(encoding="utf-8").strip()
        prompt = f"{prompt}\n\n{form}"
    if agent is None:
        result = await _solve(task, sandbox)
    else:
        result = await agent.run(sandbox=sandbox, messages=[{"role": "user", "content": prompt}])
    secrets, info = Secrets(settings), result.info
    attempt.output, attempt.usage = secrets.mask(result.output), dict(info.get("usage") or {})
    attempt.exit_reason, attempt.steps = info.get("exit_reason"), info.get("steps")
    if sandbox.notebook and not sandbox.notebook.exists():
        _write_notebook(sandbox.notebook, prompt, result, secrets)

    stopped = attempt.exit_reason not in _FINISHED
    why_stopped = info.get("error") or f"It stopped at {attempt.exit_reason}."
    if task.check is not None:  # The work may be done, even if the agent never said so.
        variables = {"output": result.output}
        limit = settings.kernel.cell_timeout
        done = await sandbox.run(task.check, variables=variables, timeout=limit, judged=True)
        if done.exit_code == 2:
            raise KernelAgentError(f"The task's check can't be scored. {_last_line(done.stderr)}")
        passed, reason = not done.exit_code, f"The check failed. {_last_line(done.stderr)}"
    elif stopped:
        passed, reason = False, ""
    else:
        passed = scoring.matches(result.output, task.expect, task.prompt, task.tolerance)
        reason = f"It answered: {scoring.stated(attempt.output)[:200]}"
    attempt.passed, attempt.scored = passed, True
    if not passed:
        attempt.reason = secrets.mask(f"{why_stopped if stopped else ''} {reason}".strip())


async def _set_up(task: Task, source: Path, sandbox: Sandbox) -> None:
    for name in task.files:
        if isinstance(task.files, dict):
            await sandbox.write(name, task.files[name])
        else:
            await sandbox.upload(source / name, name)
    if task.setup:
        limit = sandbox.loaded.settings.kernel.cell_timeout
        # Its last value is no verdict.
        done = await sandbox.run(f"{task.setup}\npass", timeout=limit)
        if done.exit_code:
            raise KernelAgentError(f"The task's setup failed. {_last_line(done.stderr)}")


async def _solve(task: Task, sandbox: Sandbox) -> AgentResult:
    limit = sandbox.loaded.settings.kernel.cell_timeout
    done = await sandbox.run(f"{task.solution}\npass", timeout=limit)
    failure = {"exit_reason": "failed", "error": _last_line(done.stderr)} if done.exit_code else {}
    return AgentResult(done.stdout.strip(), info={"usage": {"cost": 0.0}, **failure})


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]


def _write_notebook(path: Path, prompt: str, result: AgentResult, secrets: Secrets) -> None:
    """Write a notebook from the transcript, for an agent that keeps none itself."""
    _, parsed = read_messages(secrets.mask_json([dict(message) for message in result.transcript]))
    notebook = Notebook(path, missing_ok=True)
    notebook.claim()
    try:
        brief: list[Message] = [UserMessage(prompt), AssistantMessage(secrets.mask(result.output))]
        for cell in as_cells(parsed or brief):
            notebook.append(cell)
        notebook.flush()
    finally:
        notebook.release()
