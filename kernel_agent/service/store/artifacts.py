"""Artifacts. Their contents are in the store, so no process needs another's disk."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import delete, func, insert, select, update

from kernel_agent.service.errors import ConflictError, FullError, NotFoundError
from kernel_agent.service.store.base import Row, Transaction
from kernel_agent.service.store.tables import artifacts

_LISTED = [column for column in artifacts.c if column.name != "content"]


@dataclass(frozen=True)
class File:
    """A file to store as an artifact, or to delete from the store."""

    path: str
    """Within the run's folder."""
    name: str
    content: bytes | None
    """None if the file is gone."""

    @property
    def id(self) -> str:
        return hashlib.sha256(self.path.encode(errors="replace")).hexdigest()[:16]


def put(tx: Transaction, owner: str, run_id: str | None, file: File, *, sent: bool = False) -> None:
    """Store, replace or delete an artifact. The owner must be locked.

    `sent` marks a file from a client, which the kernel has yet to get.
    """
    tx.run(delete(artifacts).where(artifacts.c.owner == owner, artifacts.c.id == file.id))
    if file.content is not None:
        named = {"owner": owner, "id": file.id, "run": run_id, "path": file.path, "name": file.name}
        held = {"size": len(file.content), "sha256": hashlib.sha256(file.content).hexdigest()}
        tx.run(insert(artifacts), {**named, **held, "undelivered": sent, "content": file.content})


def receive(tx: Transaction, owner: str, run_id: str | None, file: File, limit: int) -> Row:
    """Store a file that a client sent, unless it is one too many or its path clashes."""
    others = artifacts.c.owner == owner, artifacts.c.id != file.id
    if tx.value(select(func.count()).where(*others)) >= limit:
        raise FullError(f"It has {limit:,} artifacts, which is service.artifacts.max_count.")
    for path in (row["path"] for row in listed(tx, owner)):
        if path.startswith(f"{file.path}/") or file.path.startswith(f"{path}/"):
            raise ConflictError(
                f"It has {path}, and no name can be both a file and a folder. Choose another."
            )
    put(tx, owner, run_id, file, sent=True)
    return find(tx, owner, file.id)


def listed(tx: Transaction, owner: str, run_id: str | None = None) -> list[Row]:
    """The owner's artifacts by name, without their contents."""
    query = select(*_LISTED).where(artifacts.c.owner == owner)
    rows = tx.all(query if run_id is None else query.where(artifacts.c.run == run_id))
    return sorted(rows, key=lambda row: row["name"])


def find(tx: Transaction, owner: str, id_or_name: str) -> Row:
    for key in ("id", "name"):
        if found := [row for row in listed(tx, owner) if row[key] == id_or_name]:
            return found[0]
    raise NotFoundError("There is no such artifact.")


def content(tx: Transaction, row: Row) -> bytes:
    this = artifacts.c.owner == row["owner"], artifacts.c.id == row["id"]
    data: bytes | None = tx.value(select(artifacts.c.content).where(*this))
    if data is None:
        raise NotFoundError("There is no such artifact.")
    return data


def mark_delivered(tx: Transaction, row: Row) -> None:
    same = (artifacts.c[key] == row[key] for key in ("owner", "id", "sha256"))
    tx.run(update(artifacts).where(*same).values(undelivered=False))
