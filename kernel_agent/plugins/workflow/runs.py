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
from kernel_agent.plugins.workflow.record import FORMAT, BusyError, WorkflowRecord, off_loop

Decision = tuple[str, str | None, str]
"""A verb, the step (None if only one can be meant), and a note."""
_APPLIES_TO = {
    "approve": ("waiting",),
    "reject": ("waiting",),
    "retry": ("unknown", "failed", "rejected"),
    "skip": ("unknown", "failed", "interrupted"),
}


class Runs:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._driving: set[asyncio.Task[None]] = set()

    async def _drive(self, record: WorkflowRecord, *, retry_failed: bool = True) -> None:
        task = asyncio.create_task(drive(self._host, record, retry_failed=retry_failed))
        self._driving.add(task)
        task.add_done_callback(self._driving.discard)
        await task

    async def close(self) -> None:
        """A caller on another thread doesn't wait for a cancelled run to shut its kernels down."""
        for task in self._driving:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._driving, return_exceptions=True)

    def _here(self) -> Path:
        """Where a sub-agent would work now, which follows the kernel into a worktree."""
        return self._host.child("workflow").cwd

    def _definition(self, workflow: Any, cwd: Path) -> Any:
        if not isinstance(workflow, str):
            return workflow
        from kernel_agent.plugins.workflow import files

        return files.read(workflow, cwd, self._host.project)

    async def _record(self, id: str) -> WorkflowRecord:
        return await off_loop(WorkflowRecord, self._host, str(id))

    async def start(self, workflow: Any, inputs: Any) -> dict[str, Any]:
        record, is_new = await off_loop(self._find_or_make, workflow, inputs, self._here())
        if not is_new:
            self._host.notify(f"Continuing the workflow {record.id}, which was interrupted.")
        async with record.held():
            await self._drive(record)
        return await off_loop(reports.report, record, False)

    def _find_or_make(self, workflow: Any, given: Any, cwd: Path) -> tuple[WorkflowRecord, bool]:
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
                    now = reports.status(record, record.is_held())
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
        self._host.child("workflow", cwd=record.head["cwd"])  # Its folder must be within reach.
        is_verdict = decision is not None and decision[0] in ("approve", "reject")
        if decision is not None and is_verdict:
            step = await off_loop(_meant, record, decision)
            verdict = {"approved": decision[0] == "approve", "note": decision[2]}
            await off_loop(record.put, "verdict", step, verdict)
        try:
            async with record.held():
                if workflow is not None:
                    await off_loop(self._redefine, record, workflow, self._here())
                if decision is not None and not is_verdict:
                    step = await off_loop(_meant, record, decision)
                    if decision[0] == "skip":
                        await record.finish(step, None, "skipped")
                    else:
                        await off_loop(record.put, "verdict", step, None)
                        await record.mark(step, "pending")
                await self._drive(record, retry_failed=decision is None)
        except BusyError:
            if not is_verdict:  # Whoever has the run will find the verdict.
                raise
        return await self.report(id)

    def _redefine(self, record: WorkflowRecord, workflow: Any, cwd: Path) -> None:
        definition = self._definition(workflow, cwd)
        old, new = record.graph, graph.parse(definition)
        kept = {k: v for k, v in record.head["inputs"].items() if k in new.inputs or not new.inputs}
        inputs = new.fill(
            {k: v for k, v in kept.items() if k not in old.inputs or v != old.inputs[k]}
        )
        moved = {k for k, v in inputs.items() if record.head["inputs"].get(k) != v}
        changed = {
            name
            for name, step in new.steps.items()
            if old.steps.get(name) != step or moved & set(re.findall(r"\w+", step.text))
        }
        statuses = reports.step_statuses(record, False)
        for name in reversed(old.steps):
            is_stale = name not in new.steps or changed & {name, *new.before(name)}
            if is_stale and statuses[name] != "unknown":
                record.clear(name)
        record.replace({**record.head, "definition": definition, "inputs": inputs})

    async def report(self, id: str) -> dict[str, Any]:
        record = await self._record(id)
        return await off_loop(lambda: reports.report(record, record.is_held()))

    async def forget(self, id: str) -> None:
        record = await self._record(id)
        async with record.held():
            await off_loop(record.forget)

    async def listed(self) -> list[dict[str, str]]:
        """The newest first."""

        def row(id: str) -> dict[str, str]:
            record = WorkflowRecord(self._host, id)
            now = reports.status(record, record.is_held())
            return {"id": id, "status": now, "started": record.head["started"]}

        rows = await off_loop(lambda: [row(id) for id in self._ids()])
        return sorted(rows, key=lambda row: row["started"], reverse=True)


def _meant(record: WorkflowRecord, decision: Decision) -> str:
    verb, step, _ = decision
    statuses = reports.step_statuses(record, False)
    fitting = [name for name, now in statuses.items() if now in _APPLIES_TO[verb]]
    if step in fitting or (step is None and len(fitting) == 1):
        return step or fitting[0]
    if not fitting:
        wanted = " or ".join(_APPLIES_TO[verb])
        raise ValueError(f"The run {record.id} has no step to {verb}, since none is {wanted}.")
    raise ValueError(f"Name the step of {record.id} to {verb}: {', '.join(fitting)}.")
