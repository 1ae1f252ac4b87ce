"""Chats. Each message is a run, and all of them share one notebook and one kernel."""

import json
import time
import uuid
from typing import Any

from sqlalchemy import delete, insert, select, update

from kernel_agent.config.secrets import MASK
from kernel_agent.service.errors import ConflictError, NotFoundError
from kernel_agent.service.signals import events_key, status_key, worker_key
from kernel_agent.service.store import inputs, runs
from kernel_agent.service.store import tables as t
from kernel_agent.service.store.base import Row, Transaction


def as_text(given: Any) -> str:
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)


def create(tx: Transaction) -> str:
    chat_id = uuid.uuid4().hex
    tx.run(insert(t.chats).values(id=chat_id, created=time.time()))
    return chat_id


def get(tx: Transaction, chat_id: str) -> Row:
    """Find a chat, and lock it for the rest of the transaction."""
    if (chat := tx.one(select(t.chats).where(t.chats.c.id == chat_id).with_for_update())) is None:
        raise NotFoundError(f"There is no chat {chat_id}.")
    return chat


def _open_run(tx: Transaction, chat_id: str) -> Row | None:
    return tx.one(select(t.runs).where(t.runs.c.chat == chat_id, t.runs.c.status.in_(t.OPEN)))


def send(
    tx: Transaction, chat_id: str, given: Any, params: Any, key: str | None, limit: int
) -> str:
    """Start a turn, or answer the question that the last one waits on. Returns the run."""
    tx.serialize()
    chat = get(tx, chat_id)
    if run_id := inputs.answered(tx, key, t.runs.c.chat == chat_id, as_text(given)):
        return run_id
    run = runs.find_duplicate(tx, key, chat_id, given, params)
    if run is None and (run := _open_run(tx, chat_id)) is not None:
        if run["status"] != t.WAITING:
            raise ConflictError(f"The chat is busy with run {run['id']}. Wait, or cancel that.")
        inputs.answer(tx, run["id"], as_text(given), run["question"]["id"], key)
    return str((run or runs.create(tx, given, params, key, limit, chat))["id"])


def messages_of(run: Row, sent: list[Row]) -> list[dict[str, Any]]:
    """One turn's messages: the prompt, its questions and answers, and the reply."""
    entries = [("user", as_text(run["input"]), run["created"])]
    for given in (row["data"] for row in sent if row["run"] == run["id"]):
        if given["prompt"] is not None:
            entries.append(("assistant", given["prompt"], given["time"]))
        entries.append(("user", MASK if given["text"] is None else given["text"], given["time"]))
    if run["status"] == t.WAITING:
        entries.append(("assistant", run["question"]["text"], time.time()))
    elif run["result_text"] is not None:
        entries.append(("assistant", run["result_text"], run["finished"]))
    return [
        {"role": r, "content": text, "run_id": run["id"], "time": at} for r, text, at in entries
    ]


def messages(tx: Transaction, chat_id: str) -> list[dict[str, Any]]:
    get(tx, chat_id)
    turns = tx.all(select(t.runs).where(t.runs.c.chat == chat_id).order_by(t.runs.c.number))
    sent = inputs.listed(tx, t.runs.c.chat == chat_id)
    return [message for run in turns for message in messages_of(run, sent)]


def held_by(tx: Transaction, worker: str) -> list[str]:
    return tx.values(select(t.chats.c.id).where(t.chats.c.worker == worker))


def release(tx: Transaction, chat_id: str, worker: str) -> None:
    """Record that a worker no longer has the chat's kernel, so any may take its messages."""
    held = t.chats.c.id == chat_id, t.chats.c.worker == worker
    if tx.one(select(t.chats).where(*held).with_for_update()) is None:
        return
    run = _open_run(tx, chat_id)
    if run is None or run["worker"] != worker:  # Otherwise it is starting another kernel for it.
        tx.run(update(t.chats).where(*held).values(worker=None))
    if run is not None and run["status"] == t.QUEUED:
        tx.enqueue(run["id"], None)


def remove(tx: Transaction, chat_id: str) -> None:
    chat, under_way = get(tx, chat_id), _open_run(tx, chat_id)
    runs.erase(tx, chat_id, tx.values(select(t.runs.c.id).where(t.runs.c.chat == chat_id)))
    tx.run(delete(t.chats).where(t.chats.c.id == chat_id))
    if chat["worker"] is not None:
        tx.signal(worker_key(chat["worker"]))
    if under_way is not None:
        for key in (worker_key, events_key, status_key):
            tx.signal(key(under_way["id"]))
