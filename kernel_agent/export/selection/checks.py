"""Find the checks on the data that a session's results depend on."""

from collections.abc import Collection, Iterator

from kernel_agent.analysis.names import Check
from kernel_agent.export import record
from kernel_agent.export.dataflow import Dataflow, Step


def guarding(flow: Dataflow, kept: Collection[Step], outside: Collection[str]) -> Iterator[Step]:
    """The steps that check something which the `kept` steps read or make.

    An `assert` or a `raise` stays unless it is evidently about other input. A call that only may
    be a check must read the same data, and not be in one of the cells that act `outside`.
    """
    # The variables and files that come from the kept steps' data, and those from any input.
    inputs = (name for step in kept for name in step.data & step.flow.reads)
    ours = {name for name in inputs if name.startswith("~")}
    loaded: set[str] = set()
    for step in flow.steps:
        is_ours = step in kept or not ours.isdisjoint(step.data)
        has_input = record.effects(step.cell, "files_read") or record.effects(
            step.cell, "connections"
        )
        is_loaded = bool(has_input) or not loaded.isdisjoint(step.data)
        for names, is_member in ((ours, is_ours), (loaded, is_loaded)):
            if is_member:
                names |= step.flow.writes
            else:
                names -= step.flow.binds
        if step.has_failed or not record.is_runnable(step.cell):
            continue
        if step.flow.check is Check.CERTAIN:
            if is_ours or not is_loaded:
                yield step
        elif step.flow.check and is_ours and step.cell.id not in outside:
            yield step
