"""The routes under /chat."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from kernel_agent.service.api import bodies
from kernel_agent.service.api.context import (
    Id,
    IdempotencyKey,
    Service,
    artifact_body,
    binary,
    open_question,
)
from kernel_agent.service.store import artifacts, chats, inputs, runs, tables
from kernel_agent.service.store.base import Row, Transaction
from kernel_agent.service.store.tables import ENDED, WAITING

router = APIRouter(prefix="/chat", tags=["chats"])


def _reply(tx: Transaction, chat_id: str, run_id: str) -> bodies.ChatReply:
    run = runs.get(tx, run_id)
    reply = {
        "state": {**run, **open_question(run), "run_id": run_id},
        "artifacts": [artifact_body(r, f"/chat/{chat_id}") for r in artifacts.listed(tx, chat_id)],
        "messages": chats.messages_of(run, inputs.listed(tx, tables.runs.c.id == run_id)),
    }
    return bodies.ChatReply.model_validate(reply)


@router.post("", include_in_schema=False)
@router.post("/")
async def create_chat(service: Service) -> bodies.NewChat:
    return bodies.NewChat(session_id=await service.store.do(chats.create))


@router.post("/{id}")
async def send_message(
    service: Service,
    chat_id: Id,
    body: bodies.NewMessage,
    idempotency_key: IdempotencyKey = None,
    wait: Annotated[float, Query(ge=0, le=3_600, description="Seconds to wait at most.")] = 600,
) -> bodies.ChatReply:
    """Send a message, and wait for the reply or a question. The turn goes on if you hang up."""
    params, maximum = body.params or {}, service.settings.max_queued
    run_id = await service.store.do(
        chats.send, chat_id, body.input, params, idempotency_key, maximum
    )
    if wait:
        await service.wait_for(run_id, (*ENDED, WAITING), wait)
    return await service.store.do(_reply, chat_id, run_id)


@router.get("/{id}/messages")
async def list_messages(service: Service, chat_id: Id) -> list[bodies.Message]:
    return list(map(bodies.Message.model_validate, await service.store.do(chats.messages, chat_id)))


@router.post("/{id}/artifacts")
async def add_chat_artifact(
    service: Service, chat_id: Id, body: bodies.NewArtifact
) -> bodies.Artifact:
    """The file is in the chat's folder from its next message on."""
    file, maximum = service.file(body), service.settings.artifacts.max_count

    def add(tx: Transaction) -> Row:
        return artifacts.receive(tx, chats.get(tx, chat_id)["id"], None, file, maximum)

    return artifact_body(await service.store.do(add), f"/chat/{chat_id}")


@router.get("/{id}/artifacts/{artifact:path}", **binary("application/octet-stream"))
async def download_chat_artifact(service: Service, chat_id: Id, artifact: str) -> Response:
    """By its id, or by its name."""
    return await service.download(chat_id, artifact)


@router.delete("/{id}", status_code=204)
async def delete_chat(service: Service, chat_id: Id) -> None:
    """End its kernel, and delete its messages, notebook and artifacts."""
    await service.store.do(chats.remove, chat_id)
