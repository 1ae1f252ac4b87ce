"""Steps that a plugin took for a cell and that copies of files can't reverse, such as a merge."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from kernel_agent.notebook.cells import Cell


@dataclass(frozen=True)
class Step:
    plugin: str
    name: str
    key: str
    """Finds the plugin's own record of the step. Empty if the step can't be reversed."""


Reverser = Callable[[Step, str], Awaitable[tuple[bool, str]]]
"""Undoes or redoes a step. Returns whether it did, and a clause on what it did or why not."""


def record(cell: Cell, step: Step) -> None:
    """Note a step on its cell. A cell outside any turn becomes a turn, so that it can be undone."""
    cell.note(steps=[*(cell.meta.steps or ()), vars(step)])
    if step.key and cell.meta.turn is None:
        cell.note(turn=cell.id)


def of(cell: Cell) -> list[Step]:
    """The steps of a cell, in the order in which it took them."""
    return [
        Step(*(str(found.get(key, "")) for key in ("plugin", "name", "key")))
        for found in cell.meta.steps or ()
        if isinstance(found, dict)
    ]


def in_order(cells: Sequence[Cell]) -> list[list[Cell] | Step]:
    """Runs of cells, with the steps between them. A cell's writes count as before its steps."""
    parts: list[list[Cell] | Step] = []
    run: list[Cell] = []
    edits: dict[str, Step] = {}
    for cell in cells:
        run.append(cell)
        steps = of(cell)
        if any(step.key for step in steps):
            parts.append(run)
            run = []
        for step in steps:
            if step.plugin == "rt.notebook":
                # A notebook's edits are one step with all their keys, and so get one report.
                if earlier := edits.get(step.name):
                    parts.remove(earlier)
                    step = replace(step, key=f"{earlier.key} {step.key}")
                edits[step.name] = step
            parts.append(step)
    return [*parts, run] if run else parts
