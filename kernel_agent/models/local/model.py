"""The embedded model as a text-only `Model`, with the help that a small one needs."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from kernel_agent.config.models import Endpoint
from kernel_agent.errors import ContextOverflowError, ModelError
from kernel_agent.events import Emit, Notice, TextDelta
from kernel_agent.messages import AssistantMessage, Message, Reply, Request, Usage
from kernel_agent.models.local.engine import Engine
from kernel_agent.models.local.weights import find_weights
from kernel_agent.models.text_protocol import INSTRUCTIONS, CellReport
from kernel_agent.models.text_reply import split_reply

_SHORT_SYSTEM = Path(__file__).with_name("small_model.md").read_text(encoding="utf-8").strip()
_USUAL_SYSTEM = (files("kernel_agent") / "context/system.md").read_text(encoding="utf-8").strip()
_SMALL_BYTES = 4e9
_IMAGE_NOTE = "\n[The user sees an image here. You cannot, so do not describe it.]"
# Unlike a prefilled message, a grammar leaves the chat template, and so the prompt cache, alone.
_OPENS_WITH_A_CELL = {"grammar": r'root ::= "```python\n" .*'}


class LocalModel:
    """Answers requests with llama.cpp. A small model gets a short prompt, and must run a cell."""

    def __init__(self, endpoint: Endpoint, context_window: int) -> None:
        self._endpoint = endpoint
        self._context_window = context_window
        self._engine: Engine | None = None
        self._small = True
        self._preparing = asyncio.Lock()

    async def prepare(self, emit: Emit) -> None:
        await self._started_engine(emit)

    async def reply(self, request: Request, emit: Emit) -> Reply:
        engine = await self._started_engine(emit)
        spent = Usage()
        was_asked = request.purpose == "turn" and not isinstance(request.messages[-1], CellReport)
        # Left alone, a small model guesses the answer and runs nothing.
        if self._small and was_asked:
            body = _OPENS_WITH_A_CELL | self._body(request)
            reply = await _generate(engine, body, emit, until_call=True)
            if (
                reply.finish == "length"
                or not split_reply(reply.message.text, ended=True).unfinished
            ):
                return reply
            spent = reply.usage  # It left the block open, as it does when there is nothing to run.
        reply = await _generate(engine, self._body(request), emit, request.purpose == "turn")
        return replace(reply, usage=spent + reply.usage)

    async def aclose(self) -> None:
        if self._engine:
            await self._engine.aclose()

    async def _started_engine(self, emit: Emit) -> Engine:
        async with self._preparing:
            if self._engine is None:
                weights = await find_weights(self._endpoint.model, emit)
                self._small = weights.path.stat().st_size < _SMALL_BYTES
                if self._small:
                    emit(Notice(_small_model_notice(weights.name)))
                self._engine = Engine(weights.path, self._context_window)
            await self._engine.start()
            return self._engine

    def _body(self, request: Request) -> dict[str, Any]:
        system = request.system
        if self._small and request.offers_tool:
            system = small_model_prompt(system)
        messages = [{"role": "system", "content": system}, *map(_as_chat, request.messages)]
        last = request.messages[-1]
        return {
            # The likeliest words are the best first try, but would repeat a cell that failed.
            "temperature": 0.7 if isinstance(last, CellReport) and last.failed else 0,
            "max_tokens": self._endpoint.max_output_tokens or (1024 if self._small else -1),
            "chat_template_kwargs": {"enable_thinking": False},
            **self._endpoint.params,
            "messages": messages,
            "stream": True,
            "timings_per_token": True,
            "return_progress": True,  # Gives the engine a chance to stop within a long prompt.
        }


def small_model_prompt(system: str) -> str:
    """Replace the usual prompt, which is slow to read on a CPU. What was added to it stays."""
    added = system.removesuffix(INSTRUCTIONS)
    # A resumed session may hold an earlier version's wording, which has as many paragraphs.
    if added.startswith(_USUAL_SYSTEM.partition(".")[0]):
        added = "\n\n".join(added.split("\n\n")[len(_USUAL_SYSTEM.split("\n\n")) :])
    return f"{_SHORT_SYSTEM}\n\n{added.strip()}".strip()


async def _generate(engine: Engine, body: dict[str, Any], emit: Emit, until_call: bool) -> Reply:
    """Stream one completion. With `until_call`, stop at the end of its first call."""
    text, usage, finish = "", Usage(), None
    async with aclosing(engine.stream(body)) as chunks:
        async for chunk in chunks:
            _raise_for_error(chunk)
            usage = _usage(chunk["timings"]) if "timings" in chunk else usage
            for choice in chunk["choices"]:
                finish = choice["finish_reason"] or finish
                if delta := choice["delta"].get("content"):
                    text += delta
                    emit(TextDelta(delta))
            if until_call and split_reply(text, ended=False).call:
                break  # All that could follow is invented output.
    return Reply(AssistantMessage(text), usage, "length" if finish == "length" else "stop")


def _small_model_notice(name: str) -> str:
    return (
        f"Using {name} on this machine. It is a small model: slow, and often wrong beyond simple "
        "questions. For a better one, set KERNEL_AGENT_BASE_URL and KERNEL_AGENT_MODEL, or a "
        "provider's key such as OPENAI_API_KEY."
    )


def _as_chat(message: Message) -> dict[str, str]:
    if isinstance(message, AssistantMessage):
        return {"role": "assistant", "content": message.text}
    return {"role": "user", "content": message.text + _IMAGE_NOTE * len(message.images)}


def _usage(timings: Any) -> Usage:
    cached = timings["cache_n"]
    return Usage(cached + timings["prompt_n"], timings["predicted_n"], cached)


def _raise_for_error(chunk: Any) -> None:
    if not (error := chunk.get("error")):
        return
    if error.get("type") == "exceed_context_size_error":
        raise ContextOverflowError(
            f"The request has {error['n_prompt_tokens']} tokens, and the embedded model's window "
            f"holds {error['n_ctx']}. Raise --context-window, or start a new session."
        )
    raise ModelError(f"The embedded model failed: {error['message']}")
