"""Carry out one step. Code and agents each get a session of their own, with a kernel."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_agent import CellResult, ExitReason, KernelAgentError
from kernel_agent.plugin import Host
from kernel_agent.plugins.workflow.graph import PLACEHOLDER, Step
from kernel_agent.plugins.workflow.record import WorkflowRecord, off_loop

_INLINE = 4_000
"""Characters of a value that may stand in a prompt. The agent has the whole in a variable."""
_AGAIN = (
    "This task was begun above and not finished. The kernel is new. Check what is already done "
    "before you repeat anything."
)
_VERDICTS = {"approve": True, "yes": True, "y": True, "reject": False, "no": False, "n": False}


def values_for(record: WorkflowRecord, step: Step) -> dict[str, Any]:
    """What it needs directly, and the inputs and earlier outputs that it names."""
    words = set(re.findall(r"\w+", step.text))
    names = sorted({*step.needs, *(record.graph.before(step.name) & words)})
    inputs = {name: value for name, value in record.head["inputs"].items() if name in words}
    return inputs | {name: record.get("output", name) for name in names}


def as_text(value: Any) -> str:
    """A value from a kernel, without the tag that gives its type. A frame is a list a column."""
    if isinstance(value, dict) and value.get("$type") == "DataFrame":
        value = dict(zip(map(str, value["columns"]), value["value"], strict=False))
    elif isinstance(value, dict) and "$type" in value:
        value = value.get("value")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _filled(step: Step, values: dict[str, Any]) -> str:
    def fill(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        text = as_text(values[found[1]])
        is_long = step.kind == "agent" and len(text) > _INLINE
        return f"the variable `{found[1]}`" if is_long else text

    return PLACEHOLDER.sub(fill, step.text)


class InDoubtError(KernelAgentError):
    """A code step began, and nobody can tell how far it got."""


async def work(host: Host, record: WorkflowRecord, step: Step) -> None:
    values = await off_loop(values_for, record, step)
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
            output = await _run_agent(child, step, values, is_again=earlier is not None)
        await record.finish(step.name, output)


async def _run_code(child: Any, step: Step) -> Any:
    try:
        cell: CellResult = await child.attempt(step.text, timeout=step.timeout)
    except KernelAgentError as error:
        raise InDoubtError(str(error)) from error
    if cell.status in ("unknown", "interrupted", "died"):
        raise InDoubtError(_fault(cell))
    if cell.status != "ok":
        raise KernelAgentError(_fault(cell))
    if step.returns or any(output["output_type"] == "execute_result" for output in cell.outputs):
        return await child.get(step.returns or "_")
    return "".join(o["text"] for o in cell.outputs if o.get("name") == "stdout").strip() or None


async def _run_agent(child: Any, step: Step, values: dict[str, Any], is_again: bool) -> Any:
    task = [_filled(step, values)]
    if values:
        task.append(f"Your inputs are in these variables: {', '.join(values)}.")
    if step.returns:
        task.append(f"Leave your result in a variable named `{step.returns}`.")
    turn = await child.ask("\n\n".join([*task, _AGAIN] if is_again else task))
    if turn.exit_reason not in (ExitReason.ANSWERED, ExitReason.SUBMITTED):
        raise KernelAgentError(f"The agent stopped early ({turn.exit_reason}).")
    return await child.get(step.returns) if step.returns else turn.output


def _earlier_notebook(record: WorkflowRecord, step: Step) -> Path | None:
    """An agent goes on where it was, so that it sees what it has done."""
    stored = record.states[step.name].get("notebook")
    if step.kind != "agent" or stored is None:
        return None
    file = Path(stored)
    # We write outside the sandbox, so a link that a cell has put there is not followed.
    return file if file.is_file() and file.resolve() == file else None


def _fault(cell: CellResult) -> str:
    errors = [output for output in cell.outputs if output["output_type"] == "error"]
    if errors and cell.status == "error":
        return f"{errors[-1]['ename']}: {errors[-1]['evalue']}"[:1000]
    return cell.text[-1000:]


async def pose(record: WorkflowRecord, step: Step) -> None:
    question = _filled(step, await off_loop(values_for, record, step))
    await record.mark(step.name, "waiting", question=question)


async def ask(host: Host, record: WorkflowRecord, step: Step) -> None:
    """With nobody there, or no clear answer, the review goes on waiting."""
    question = f"Workflow {record.id}, {step.name}: {record.states[step.name]['question']}"
    answer = await host.ask(question, ["approve", "reject", "later"])
    word, _, note = (answer or "").strip().partition(" ")
    word = word.lower().rstrip(".,:!")
    # "No idea" and "yes, but wait" are no verdicts.
    if word in _VERDICTS and (not note or word in ("approve", "reject")):
        verdict = {"approved": _VERDICTS[word], "note": note.strip()}
        await off_loop(record.put, "verdict", step.name, verdict)


async def settle(record: WorkflowRecord, step: Step) -> None:
    """Take in the answer to a review, if there is one."""
    if (verdict := await off_loop(record.get, "verdict", step.name)) is None:
        return
    if verdict["approved"]:
        await record.finish(step.name, verdict["note"])
    else:
        await record.mark(step.name, "rejected", error=verdict["note"])
