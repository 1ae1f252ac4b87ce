"""Report a run's status, and what a person can do next."""

from typing import Any

from kernel_agent.plugins.workflow.record import WorkflowRecord
from kernel_agent.plugins.workflow.steps import as_text


def step_statuses(record: WorkflowRecord, is_locked: bool) -> dict[str, str]:
    """Each step's status. One stored as running was cut off, unless the run is locked."""
    statuses = {}
    for name, step in record.graph.steps.items():
        statuses[name] = record.status(name)
        if statuses[name] == "running" and not is_locked:
            statuses[name] = "interrupted" if step.kind == "agent" or step.repeatable else "unknown"
        elif statuses[name] == "waiting" and (verdict := record.get("verdict", name)):
            statuses[name] = "pending" if verdict["approved"] else "rejected"
    return statuses


def status(record: WorkflowRecord, is_locked: bool) -> str:
    """The status of the run as a whole."""
    if is_locked:
        return "running"
    statuses = step_statuses(record, is_locked)
    found = set(statuses.values())
    is_due = any(now == "pending" and record.is_ready(name) for name, now in statuses.items())
    if is_due or found & {"unknown", "interrupted"}:
        return "interrupted"
    return next((s for s in ("failed", "waiting", "rejected") if s in found), "done")


def report(record: WorkflowRecord, is_locked: bool) -> dict[str, Any]:
    statuses = step_statuses(record, is_locked)
    notes = {name: _note(record, name, now) for name, now in statuses.items()}
    return {
        "id": record.id,
        "status": status(record, is_locked),
        "steps": statuses,
        "outputs": {n: record.get("output", n) for n, now in statuses.items() if now == "done"},
        "notes": {name: note for name, note in notes.items() if note},
        "notebooks": {n: s["notebook"] for n, s in record.states.items() if s.get("notebook")},
    }


def _note(record: WorkflowRecord, name: str, now: str) -> str:
    state, target = record.states[name], f"{record.id} {name}"
    if now == "waiting":
        return f"{state['question']}\nA person answers with /workflow approve {target}, or reject."
    if now == "unknown":
        return (
            "It was cut off, and may have done some or all of its work. Check, then use "
            f"/workflow retry {target}, or skip.\n{state.get('error', '')}"
        ).strip()
    return str(state.get("error") or "")


def describe(report: dict[str, Any]) -> str:
    """A report as text for the person."""
    lines = [f"{report['id']}: {report['status']}"]
    for name, now in report["steps"].items():
        notebook = report["notebooks"].get(name)
        lines.append(f"  {name}: {now}" + (f" ({notebook})" if notebook else ""))
        output = report["outputs"].get(name)
        shown = "" if output is None else as_text(output)
        if len(shown) > 500:
            shown = f"({len(shown):,} characters)"
        lines += [f"    {line}" for line in report["notes"].get(name, shown).splitlines()]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
