"""The project's runs: start one, find one, and decide what becomes of it."""

import asyncio
import hashlib
import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernel_agent.plugin import Host
from kernel_agent.plugins.workflow import graph, reports
from kernel_agent.plugins.workflow.driver import drive
from kernel_agent.plugins.workflow.record import FORMAT, BusyError, WorkflowRecord, in_thread

Decision = tuple[str, str | None, str]
"""A verb, the step (None if only one can be meant), and a note."""
_APPLIES_TO = {
    "approve": ("waiting",),
    "reject": ("waiting",),
    "retry": ("unknown", "failed", "rejected"),
    "skip": ("unknown", "failed", "interrupted"),
}


class Runs:
    """Starts, resumes, lists and forgets the project's workflow runs."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._driving: set[asyncio.Task[None]] = set()

    async def _drive(self, record: WorkflowRecord, *, retry_failed: bool = True) -> None:
        task = asyncio.create_task(drive(self._host, record, retry_failed=retry_failed))
        self._driving.add(task)
        task.add_done_callback(self._driving.discard)
        await task

    async def close(self) -> None:
        """Cancel the runs under way, and wait until they have shut their kernels down.

        A caller on another thread does not wait for that when it cancels a run.
        """
        for task in self._driving:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._driving, return_exceptions=True)

    def _current_folder(self) -> Path:
        """Where a sub-agent would work now, which follows the kernel into a worktree."""
        return self._host.child("workflow").cwd

    def _definition(self, workflow: Any, cwd: Path) -> Any:
        if not isinstance(workflow, str):
            return workflow
        from kernel_agent.plugins.workflow import files

        return files.read(workflow, cwd, self._host.project)

    async def _record(self, id: str) -> WorkflowRecord:
        return await in_thread(WorkflowRecord, self._host, str(id))

    async def start(self, workflow: Any, inputs: Any) -> dict[str, Any]:
        record, is_new = await in_thread(
            self._find_or_make, workflow, inputs, self._current_folder()
        )
        if not is_new:
            self._host.notify(f"Continuing the workflow {record.id}, which was interrupted.")
        async with record.locked():
            await self._drive(record)
        return await in_thread(reports.report, record, False)

    def _find_or_make(self, workflow: Any, given: Any, cwd: Path) -> tuple[WorkflowRecord, bool]:
        """Find an interrupted run of this workflow, or store a new one. Tells if it is new."""
        host, definition = self._host, self._definition(workflow, cwd)
        parsed = graph.parse(definition)
        head = {"definition": definition, "inputs": parsed.fill(given), "cwd": str(cwd)}
        # An id begins with a digest, so that the earlier runs of the same thing can be found.
        name = "-".join(re.findall(r"[a-z0-9]+", parsed.name.lower()))[:30] or "workflow"
        stem = f"{name}-{hashlib.sha256(json.dumps(head, sort_keys=True).encode()).hexdigest()[:4]}"
        for id in self._ids():
            if id.startswith(stem):
                record = WorkflowRecord(host, id)
                if all(record.head[key] == head[key] for key in head):
                    now = reports.status(record, record.is_locked())
                    if now == "interrupted":
                        return record, False
        id = f"{stem}{os.urandom(2).hex()}"
        started = datetime.now(UTC).isoformat(timespec="milliseconds")
        host.storage[f"run:{id}"] = {"format": FORMAT, "started": started, **head}
        return WorkflowRecord(host, id), True

    def _ids(self) -> list[str]:
        return [key.removeprefix("run:") for key in self._host.storage if key.startswith("run:")]

    async def resume(
        self, id: str, workflow: Any = None, decision: Decision | None = None
    ) -> dict[str, Any]:
        record = await self._record(id)
        self._host.child("workflow", cwd=record.head["cwd"])  # Raises if its folder is not allowed.
        is_verdict = decision is not None and decision[0] in ("approve", "reject")
        if decision is not None and is_verdict:
            step = await in_thread(_decided_step, record, decision)
            verdict = {"approved": decision[0] == "approve", "note": decision[2]}
            await in_thread(record.put, "verdict", step, verdict)
        try:
            async with record.locked():
                if workflow is not None:
                    await in_thread(self._redefine, record, workflow, self._current_folder())
                if decision is not None and not is_verdict:
                    step = await in_thread(_decided_step, record, decision)
                    if decision[0] == "skip":
                        await record.finish(step, None, "skipped")
                    else:
                        await in_thread(record.put, "verdict", step, None)
                        await record.mark(step, "pending")
                await self._drive(record, retry_failed=decision is None)
        except BusyError:
            if not is_verdict:  # Whoever has the run will find the verdict.
                raise
        return await self.report(id)

    def _redefine(self, record: WorkflowRecord, workflow: Any, cwd: Path) -> None:
        """Replace a run's definition, and clear the steps that the change affects."""
        definition = self._definition(workflow, cwd)
        old, new = record.graph, graph.parse(definition)
        kept = {k: v for k, v in record.head["inputs"].items() if k in new.inputs or not new.inputs}
        inputs = new.fill(
            {k: v for k, v in kept.items() if k not in old.inputs or v != old.inputs[k]}
        )
        changed_inputs = {k for k, v in inputs.items() if record.head["inputs"].get(k) != v}
        changed = {
            name
            for name, step in new.steps.items()
            if old.steps.get(name) != step or changed_inputs & set(re.findall(r"\w+", step.text))
        }
        statuses = reports.step_statuses(record, False)
        for name in reversed(old.steps):
            is_stale = name not in new.steps or changed & {name, *new.before(name)}
            if is_stale and statuses[name] != "unknown":
                record.clear(name)
        record.replace({**record.head, "definition": definition, "inputs": inputs})

    async def report(self, id: str) -> dict[str, Any]:
        record = await self._record(id)
        return await in_thread(lambda: reports.report(record, record.is_locked()))

    async def forget(self, id: str) -> None:
        record = await self._record(id)
        async with record.locked():
            await in_thread(record.forget)

    async def listed(self) -> list[dict[str, str]]:
        """Each run's id, status and start, the newest first."""

        def row(id: str) -> dict[str, str]:
            record = WorkflowRecord(self._host, id)
            now = reports.status(record, record.is_locked())
            return {"id": id, "status": now, "started": record.head["started"]}

        rows = await in_thread(lambda: [row(id) for id in self._ids()])
        return sorted(rows, key=lambda row: row["started"], reverse=True)


def _decided_step(record: WorkflowRecord, decision: Decision) -> str:
    """The step that a decision applies to."""
    verb, step, _ = decision
    statuses = reports.step_statuses(record, False)
    candidates = [name for name, now in statuses.items() if now in _APPLIES_TO[verb]]
    if step in candidates or (step is None and len(candidates) == 1):
        return step or candidates[0]
    if not candidates:
        wanted = " or ".join(_APPLIES_TO[verb])
        raise ValueError(f"The run {record.id} has no step to {verb}, since none is {wanted}.")
    raise ValueError(f"Name the step of {record.id} to {verb}: {', '.join(candidates)}.")
