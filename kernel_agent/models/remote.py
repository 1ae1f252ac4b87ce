"""A model behind an HTTP endpoint: it retries, and learns from what the server refuses."""

import asyncio
import contextlib
import importlib
import logging
import sys
import time
from typing import TYPE_CHECKING

from kernel_agent.config.models import Endpoint
from kernel_agent.events import Emit, Notice, Retrying
from kernel_agent.messages import Reply, Request
from kernel_agent.models.base import Model
from kernel_agent.models.failures import Failure, explain, quote
from kernel_agent.models.quirks import Quirk, refuses_tools, suspects
from kernel_agent.models.retry import next_delay
from kernel_agent.models.wire import Wire

if TYPE_CHECKING:
    from kernel_agent.models.connection import Connection

log = logging.getLogger(__name__)

_FORMATS = {
    "chat_completions": "ChatCompletions",
    "anthropic_messages": "AnthropicMessages",
    "responses": "Responses",
}


def open_remote_model(endpoint: Endpoint) -> Model:
    """Make the model for an HTTP endpoint. Nothing is contacted yet."""
    return _ToolsIfPossible(endpoint) if endpoint.tools else _text_model(endpoint)


def _text_model(endpoint: Endpoint) -> Model:
    from kernel_agent.models.text_protocol import TextProtocol

    return TextProtocol(_RemoteModel(endpoint.model_copy(update={"tools": False})))


class _ToolsRefused(Exception):
    """The server does not support tool calling."""


class _ToolsIfPossible:
    """Offers the tool until the server refuses it, and uses the text protocol from then on."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._with_tools = _RemoteModel(endpoint)
        self._text: Model | None = None

    async def prepare(self, emit: Emit) -> None:
        await self._with_tools.prepare(emit)

    async def reply(self, request: Request, emit: Emit) -> Reply:
        if self._text is None:
            try:
                return await self._with_tools.reply(request, emit)
            except _ToolsRefused as refusal:
                if self._text is None:  # A request beside this one may have got here first.
                    self._text = _text_model(self._endpoint)
                    text = f"refused tool calling ({refusal}), so it writes fenced code instead."
                    emit(Notice(f"{self._endpoint.model} {text}", "warning"))
        return await self._text.reply(request, emit)

    async def aclose(self) -> None:
        await self._with_tools.aclose()
        if self._text:
            await self._text.aclose()


class _RemoteModel:
    """Sends requests in one wire format, retrying and adapting to the server's quirks."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        module = importlib.import_module(f"kernel_agent.models.{endpoint.api}")
        self._wire: Wire = getattr(module, _FORMATS[endpoint.api])(endpoint)
        self._connection: Connection | None = None

    async def prepare(self, emit: Emit) -> None:
        self._connect()

    async def reply(self, request: Request, emit: Emit) -> Reply:
        endpoint, connection = self._endpoint, self._connect()
        wire = first_wire = self._wire
        attempts = 0
        while True:
            body, draft, start = wire.body(request), wire.draft(request), time.monotonic()
            try:
                reply = await connection.exchange(body, request.purpose, draft, emit)
            except Failure as failure:
                said = quote(failure.text, endpoint, limit=160)
                log.info("A %s request failed, with status %s", request.purpose, failure.status)
                # Once text has streamed, the request was accepted, whatever the error says.
                if failure.is_refusal and not (draft.text.length or draft.reasoning.length):
                    if adapted := self._adapt(wire, request, body, failure, emit):
                        wire = adapted
                        continue
                    if draft.offers_tool and refuses_tools(failure.words):
                        raise _ToolsRefused(said) from None
                attempts += 1
                delay = next_delay(failure, attempts, endpoint.retries)
                if delay is None:
                    raise explain(failure, endpoint, attempts) from None
                reason = f"answered {failure.status}: {said}" if failure.status else said
                emit(Retrying(f"The model server {reason}", attempts, delay))
                await asyncio.sleep(delay)
                continue
            if wire is not first_wire:  # Only a change that helped is kept.
                self._wire = wire
            seconds = time.monotonic() - start
            log.debug("%s: %d bytes, %.3f s, %s", request.purpose, len(body), seconds, reply.usage)
            return reply

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.aclose()

    def _adapt(
        self, wire: Wire, request: Request, body: bytes, failure: Failure, emit: Emit
    ) -> Wire | None:
        """Return a wire with a quirk that may avoid the refusal, or None.

        A quirk that leaves the request unchanged cannot be the cause, and is skipped.
        """
        for quirk in suspects(failure.words):
            adapted = wire.adapted(quirk, request)
            if adapted.body(request) != body:
                log.info("Adapting to the server: %s", quirk.name)
                if quirk is Quirk.NO_IMAGES:
                    said = quote(failure.text, self._endpoint, limit=160)
                    text = f"refused images ({said}), so it will not see plots or pictures."
                    emit(Notice(f"{self._endpoint.model} {text}", "warning"))
                return adapted
        return None

    def _connect(self) -> "Connection":
        if self._connection is None:
            _import_httpx()
            from kernel_agent.models.connection import Connection

            self._connection = Connection(self._endpoint, self._wire)
        return self._connection


def _import_httpx() -> None:
    """Import httpx without its optional command line, which takes half of its import time."""
    if "httpx" not in sys.modules:
        sys.modules["httpx._main"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("httpx")
        finally:
            sys.modules.pop("httpx._main", None)
    with contextlib.suppress(ImportError):  # Otherwise this is left to the first request.
        importlib.import_module("anyio._backends._asyncio")
