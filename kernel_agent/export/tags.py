"""The cell tags with which a person overrules what an export or a report keeps and shows."""

from collections.abc import Sequence

from kernel_agent.notebook.cells import Cell, Role

KEEP, DROP, HIDE = "keep", "drop", "hide"
_JUPYTER_BOOK = {"remove-cell": DROP, "remove_cell": DROP, "hide-cell": HIDE}


def of(cell: Cell) -> str | None:
    """The cell's tag among ours. Of several, the one that shows the least counts."""
    given = cell.data["metadata"].get("tags")
    if not isinstance(given, list):
        return None
    names = {_JUPYTER_BOOK.get(name, name) for name in (str(tag).lower() for tag in given)}
    return next((tag for tag in (DROP, HIDE, KEEP) if tag in names), None)


def dropped(cells: Sequence[Cell]) -> set[str]:
    """The ids of the cells to leave out. The tag on a prompt stands for its whole turn."""
    found, is_turn_dropped = set(), False
    for cell in cells:
        if cell.role is Role.USER or cell.meta.question is not None:
            is_turn_dropped = of(cell) == DROP
        if of(cell) == DROP or (is_turn_dropped and of(cell) != KEEP):
            found.add(cell.id)
            if cell.meta.answer_of:
                found.add(cell.meta.answer_of)
    return found


def carry_over(original: Cell, copy: Cell) -> None:
    """Give a cell of an export its original's tag. A dropped cell that is needed is hidden."""
    tag = of(original)
    if tag == KEEP:
        copy.tag(KEEP)
    elif tag:
        hide(copy)


def hide(cell: Cell) -> None:
    """Have Jupyter show a cell collapsed, and a report not at all."""
    cell.tag(HIDE)
    cell.data["metadata"]["jupyter"] = {"source_hidden": True}
    if cell.kind == "code":
        cell.data["metadata"]["jupyter"]["outputs_hidden"] = True
