"""Take a run as far as it can go, with each step starting as soon as those it needs are done."""

import asyncio

from kernel_agent.plugin import Host
from kernel_agent.plugins.workflow import steps
from kernel_agent.plugins.workflow.graph import Step
from kernel_agent.plugins.workflow.record import WorkflowRecord


async def drive(host: Host, record: WorkflowRecord, *, retry_failed: bool = True) -> None:
    """Run every step that can run. The caller holds the run's lock."""
    slots, asking = asyncio.Semaphore(host.settings.parallel), asyncio.Lock()

    async def run(step: Step) -> None:
        if step.kind == "review":
            await steps.open_review(record, step)
            async with asking:
                await steps.apply_verdict(record, step)
                if record.status(step.name) == "waiting":
                    await steps.ask(host, record, step)
            return
        async with slots:
            try:
                await steps.run_step(host, record, step)
            except Exception as error:  # The other branches go on.
                host.log.info("%s of %s failed", step.name, record.id, exc_info=True)
                if record.status(step.name) != "done":
                    is_unknown = (
                        isinstance(error, steps.UnknownOutcomeError) and not step.repeatable
                    )
                    await record.mark(
                        step.name, "unknown" if is_unknown else "failed", error=str(error)
                    )
        host.notify(f"Workflow {record.id}: {step.name} is {record.status(step.name)}.")

    for name, step in record.graph.steps.items():
        if record.status(name) == "running":  # Whoever ran it is gone, since we have the lock.
            is_safe = step.kind == "agent" or step.repeatable
            await record.mark(name, "pending" if is_safe else "unknown")

    startable = {"pending", "waiting"}
    if retry_failed:
        startable.add("failed")
    tasks: dict[str, asyncio.Task[None]] = {}
    try:
        while True:
            active = [task for task in tasks.values() if not task.done()]
            for name, step in record.graph.steps.items():
                if record.status(name) == "waiting" and name in tasks and tasks[name] not in active:
                    await steps.apply_verdict(record, step)
                if name not in tasks and record.status(name) in startable and record.is_ready(name):
                    tasks[name] = asyncio.create_task(run(step))
                    active.append(tasks[name])
            if not active:
                break
            # Another session may answer a review meanwhile.
            is_waiting = any(record.status(name) == "waiting" for name in tasks)
            await asyncio.wait(
                active, timeout=1 if is_waiting else None, return_when=asyncio.FIRST_COMPLETED
            )
        await asyncio.gather(*tasks.values())
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
