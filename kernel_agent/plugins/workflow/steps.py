"""Carry out one step. Code and agents each get a session of their own, with a kernel."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_agent import CellResult, ExitReason, KernelAgentError
from kernel_agent.plugin import Host
from kernel_agent.plugins.workflow.graph import PLACEHOLDER, Step
from kernel_agent.plugins.workflow.record import WorkflowRecord, in_thread

_MAX_INLINE = 4_000
"""Characters of a value that may stand in a prompt. The agent has the whole in a variable."""
_RESUME_PROMPT = (
    "This task was begun above and not finished. The kernel is new. Check what is already done "
    "before you repeat anything."
)
_VERDICTS = {"approve": True, "yes": True, "y": True, "reject": False, "no": False, "n": False}


def values_for(record: WorkflowRecord, step: Step) -> dict[str, Any]:
    """A step's variables: the outputs that it needs, and the inputs and outputs that it names."""
    words = set(re.findall(r"\w+", step.text))
    names = sorted({*step.needs, *(record.graph.before(step.name) & words)})
    inputs = {name: value for name, value in record.head["inputs"].items() if name in words}
    return inputs | {name: record.get("output", name) for name in names}


def as_text(value: Any) -> str:
    """A kernel's value as text, without its type tag. A frame becomes one list per column."""
    if isinstance(value, dict) and value.get("$type") == "DataFrame":
        value = dict(zip(map(str, value["columns"]), value["value"], strict=False))
    elif isinstance(value, dict) and "$type" in value:
        value = value.get("value")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _fill_placeholders(step: Step, values: dict[str, Any]) -> str:
    def fill(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        text = as_text(values[found[1]])
        is_long = step.kind == "agent" and len(text) > _MAX_INLINE
        return f"the variable `{found[1]}`" if is_long else text

    return PLACEHOLDER.sub(fill, step.text)


class UnknownOutcomeError(KernelAgentError):
    """A code step began, and nobody can tell how far it got."""


async def run_step(host: Host, record: WorkflowRecord, step: Step) -> None:
    """Run a code or agent step in a session of its own, and store its output."""
    values = await in_thread(values_for, record, step)
    earlier = _earlier_notebook(record, step)
    name = f"{record.graph.name} {step.name}".replace("_", " ")
    async with host.child(name, path=earlier, cwd=record.head["cwd"], level=step.level) as child:
        host.show(child.link)
        await child.put(values)
        with suppress(LookupError):
            await child.get("_")  # Until its kernel answers, the step has safely not begun.
        await record.mark(step.name, "running", notebook=str(child.path))
        if step.kind == "code":
            output = await _run_code(child, step)
        else:
            output = await _run_agent(child, step, values, is_resumed=earlier is not None)
        await record.finish(step.name, output)


async def _run_code(child: Any, step: Step) -> Any:
    try:
        cell: CellResult = await child.attempt(step.text, timeout=step.timeout)
    except KernelAgentError as error:
        raise UnknownOutcomeError(str(error)) from error
    if cell.status in ("unknown", "interrupted", "died"):
        raise UnknownOutcomeError(_error_text(cell))
    if cell.status != "ok":
        raise KernelAgentError(_error_text(cell))
    if step.returns or any(output["output_type"] == "execute_result" for output in cell.outputs):
        return await child.get(step.returns or "_")
    return "".join(o["text"] for o in cell.outputs if o.get("name") == "stdout").strip() or None


async def _run_agent(child: Any, step: Step, values: dict[str, Any], is_resumed: bool) -> Any:
    task = [_fill_placeholders(step, values)]
    if values:
        task.append(f"Your inputs are in these variables: {', '.join(values)}.")
    if step.returns:
        task.append(f"Leave your result in a variable named `{step.returns}`.")
    turn = await child.ask("\n\n".join([*task, _RESUME_PROMPT] if is_resumed else task))
    if turn.exit_reason not in (ExitReason.ANSWERED, ExitReason.SUBMITTED):
        raise KernelAgentError(f"The agent stopped early ({turn.exit_reason}).")
    return await child.get(step.returns) if step.returns else turn.output


def _earlier_notebook(record: WorkflowRecord, step: Step) -> Path | None:
    """The notebook of an agent's earlier attempt, which it continues to see what it did."""
    stored = record.states[step.name].get("notebook")
    if step.kind != "agent" or stored is None:
        return None
    file = Path(stored)
    # We write outside the sandbox, so a link that a cell has put there is not followed.
    return file if file.is_file() and file.resolve() == file else None


def _error_text(cell: CellResult) -> str:
    errors = [output for output in cell.outputs if output["output_type"] == "error"]
    if errors and cell.status == "error":
        return f"{errors[-1]['ename']}: {errors[-1]['evalue']}"[:1000]
    return cell.text[-1000:]


async def open_review(record: WorkflowRecord, step: Step) -> None:
    """Mark a review as waiting, and store its question."""
    question = _fill_placeholders(step, await in_thread(values_for, record, step))
    await record.mark(step.name, "waiting", question=question)


async def ask(host: Host, record: WorkflowRecord, step: Step) -> None:
    """Ask the person for a verdict. Without a clear answer, the review goes on waiting."""
    question = f"Workflow {record.id}, {step.name}: {record.states[step.name]['question']}"
    answer = await host.ask(question, ["approve", "reject", "later"])
    word, _, note = (answer or "").strip().partition(" ")
    word = word.lower().rstrip(".,:!")
    # "No idea" and "yes, but wait" are no verdicts.
    if word in _VERDICTS and (not note or word in ("approve", "reject")):
        verdict = {"approved": _VERDICTS[word], "note": note.strip()}
        await in_thread(record.put, "verdict", step.name, verdict)


async def apply_verdict(record: WorkflowRecord, step: Step) -> None:
    """Finish or reject a review, if it has a verdict."""
    if (verdict := await in_thread(record.get, "verdict", step.name)) is None:
        return
    if verdict["approved"]:
        await record.finish(step.name, verdict["note"])
    else:
        await record.mark(step.name, "rejected", error=verdict["note"])
