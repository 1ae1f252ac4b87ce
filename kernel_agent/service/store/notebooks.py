"""Notebooks, stored cell by cell so that a step writes only what it changed."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import bindparam, delete, insert, select, update

from kernel_agent.events import CellStatus
from kernel_agent.notebook import format
from kernel_agent.notebook.cells import Cell
from kernel_agent.service.store.base import Transaction
from kernel_agent.service.store.tables import artifacts, cells, notebooks

_CUT_OFF = {CellStatus.RUNNING: CellStatus.UNKNOWN, CellStatus.PENDING: CellStatus.SKIPPED}
_SET_HEAD = update(notebooks).where(notebooks.c.owner == bindparam("whose"))
_ADD_CELLS = insert(cells)
_DROP_CELLS = delete(cells).where(
    cells.c.owner == bindparam("whose"),
    cells.c.place.in_(bindparam("changed", expanding=True)) | (cells.c.place >= bindparam("end")),
)


def write(
    tx: Transaction,
    owner: str,
    folder: str,
    document: dict[str, Any],
    changed: Mapping[int, bytes],
    length: int,
) -> None:
    """Store the changed cells, by index, and drop those from `length` on."""
    head = {"folder": folder, "document": document}
    if tx.run(_SET_HEAD, {"whose": owner, **head}):
        tx.run(_DROP_CELLS, {"whose": owner, "changed": list(changed), "end": length})
    else:
        tx.run(insert(notebooks), {"owner": owner, **head})
    if changed:
        rows = [{"owner": owner, "place": at, "content": data} for at, data in changed.items()]
        tx.run(_ADD_CELLS, rows)


def read(tx: Transaction, owner: str, *, ended: bool = False) -> bytes | None:
    """The notebook as a file, or None if there is none yet.

    With `ended`, unfinished cells are closed, so that a re-run skips them.
    """
    document = tx.value(select(notebooks.c.document).where(notebooks.c.owner == owner))
    if document is None:
        return None
    stored = tx.values(
        select(cells.c.content).where(cells.c.owner == owner).order_by(cells.c.place)
    )
    return format.encode(document, map(_closed, stored) if ended else stored)


def _closed(content: bytes) -> bytes:
    cell = Cell(json.loads(content))
    if cell.status not in _CUT_OFF:
        return content
    cell.data["source"] = "".join(cell.data["source"])
    cell.retire(_CUT_OFF[cell.status])
    return format.encode_cell(cell)


def folder_of(tx: Transaction, owner: str) -> str | None:
    folder: str | None = tx.value(select(notebooks.c.folder).where(notebooks.c.owner == owner))
    return folder


def release_folder(tx: Transaction, owner: str) -> None:
    """Record that the owner's folder may be deleted."""
    tx.run(update(notebooks).where(notebooks.c.owner == owner).values(folder=None))


def folders_in_use(tx: Transaction) -> set[str]:
    return set(tx.values(select(notebooks.c.folder).where(notebooks.c.folder.is_not(None))))


def erase(tx: Transaction, owner: str) -> None:
    for table in (notebooks, cells, artifacts):
        tx.run(delete(table).where(table.c.owner == owner))
