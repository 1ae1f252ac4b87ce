"""Who has which run. Each write by a worker first proves that the run is still its own."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, insert, select, update

from kernel_agent.service.errors import FencedError
from kernel_agent.service.signals import orders_for
from kernel_agent.service.store import chats, notebooks, runs
from kernel_agent.service.store import tables as t
from kernel_agent.service.store.base import Row, Transaction

_LIVING = select(t.workers.c.id)


@dataclass(frozen=True)
class Lease:
    run: str
    worker: str
    attempt: int


def register(tx: Transaction, worker: str, seconds: float) -> None:
    tx.run(insert(t.workers).values(id=worker, expires=tx.clock() + seconds))


def renew(tx: Transaction, worker: str, seconds: float) -> bool:
    """False if the worker has been given up for dead. It can't come back under that id."""
    this = update(t.workers).where(t.workers.c.id == worker)
    return bool(tx.run(this.values(expires=tx.clock() + seconds)))


def resign(tx: Transaction, worker: str) -> None:
    tx.run(delete(t.workers).where(t.workers.c.id == worker))


def living(tx: Transaction) -> list[str]:
    return tx.values(_LIVING.where(t.workers.c.expires >= tx.clock()))


def is_registered(tx: Transaction, worker: str) -> bool:
    return tx.value(_LIVING.where(t.workers.c.id == worker)) is not None


def claim(tx: Transaction, run_id: str, worker: str) -> tuple[Lease, Row] | None:
    """A worker may claim its own run again, since it may not have heard that the first did."""
    is_free = (t.runs.c.status == t.QUEUED) | (t.runs.c.worker == worker)
    queued = select(t.runs).where(t.runs.c.id == run_id, is_free)
    if (run := tx.one(queued.with_for_update())) is None or not is_registered(tx, worker):
        return None
    if run["chat"] is not None:
        if (holder := chats.get(tx, run["chat"])["worker"]) not in (None, worker):
            return None
        if holder is None:
            tx.run(update(t.chats).where(t.chats.c.id == run["chat"]).values(worker=worker))
    lease = Lease(run_id, worker, run["attempt"] + 1)
    started = run["started"] or time.time()
    runs.change(tx, run, status=t.RUNNING, worker=worker, attempt=lease.attempt, started=started)
    return lease, run


def hold(tx: Transaction, lease: Lease) -> Row:
    """Lock the run for the rest of the transaction, or raise `FencedError`."""
    run = tx.one(runs.LOCK, {"run_id": lease.run})
    if run is None or (run["worker"], run["attempt"]) != (lease.worker, lease.attempt):
        raise FencedError(f"Run {lease.run} is no longer this worker's.")
    return run


def ask(tx: Transaction, lease: Lease, question: dict[str, Any]) -> str | None:
    """Open a question. Returns its answer at once, if a client sent one ahead."""
    run = hold(tx, lease)
    if question["kind"] == "input" and run["unread"]:
        runs.change(tx, run, unread=run["unread"][1:], question=None)
        return str(run["unread"][0])
    record = {"type": "question", **question}
    runs.change(tx, run, [record], status=t.WAITING, question=question, answer=None)
    return None


def withdraw(tx: Transaction, lease: Lease) -> None:
    """Close a question that nobody has answered."""
    if (run := hold(tx, lease))["status"] == t.WAITING:
        runs.change(tx, run, status=t.RUNNING)


def finish(tx: Transaction, lease: Lease, outcome: Mapping[str, Any], keep_folder: bool) -> None:
    run = hold(tx, lease)
    runs.end(tx, run, {**outcome, **(run["ending"] or {})})
    if run["chat"] is None and not keep_folder:
        notebooks.give_up_folder(tx, run["id"])


def hand_back(tx: Transaction, lease: Lease, why: str, most_losses: int | None = None) -> None:
    """Without `most_losses`, this does not count against the run."""
    _requeue(tx, hold(tx, lease), why, most_losses)


def _requeue(tx: Transaction, run: Row, why: str, most_losses: int | None) -> None:
    losses = run["losses"] + (most_losses is not None)
    if run["ending"] is not None:
        runs.end(tx, run, run["ending"])
    elif most_losses is not None and losses >= most_losses:
        error = f"{why} That was attempt {losses} of {most_losses} (service.max_attempts)."
        runs.end(tx, run, {"status": t.FAILED, "error": error})
    else:
        said = runs.log_line(f"{why} The run is back in the queue.", "warning")
        runs.change(tx, run, [said], status=t.QUEUED, worker=None, losses=losses)
        tx.enqueue(run["id"], None, first=True)
    if run["chat"] is not None:
        tx.run(update(t.chats).where(t.chats.c.id == run["chat"]).values(worker=None))
    tx.signal(orders_for(run["id"]))


def reap(tx: Transaction, most_losses: int) -> int:
    """Give up on silent workers, and queue their runs again. Returns how many runs."""
    tx.run(delete(t.workers).where(t.workers.c.expires < tx.clock()))
    begun = select(t.runs).where(t.runs.c.status.in_((t.RUNNING, t.WAITING)))
    orphans = tx.all(begun.where(t.runs.c.worker.not_in(_LIVING)).with_for_update(skip_locked=True))
    for run in orphans:
        _requeue(tx, run, "Its worker stopped answering.", most_losses)
    held = select(t.chats).where(t.chats.c.worker.is_not(None), t.chats.c.worker.not_in(_LIVING))
    for chat in tx.all(held):
        chats.let_go(tx, chat["id"], chat["worker"])
    return len(orphans)
