"""Between OpenAI-style messages and our own, and from there into a notebook."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernel_agent.agents.contract import Messages
from kernel_agent.context import views
from kernel_agent.context.images import attach
from kernel_agent.errors import ConfigError
from kernel_agent.events import CellStatus
from kernel_agent.messages import (
    AssistantMessage,
    Image,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.outputs import stream
from kernel_agent.session.transcript import parse_call


@dataclass(frozen=True)
class Conversation:
    """An episode's input: the system prompt, the earlier messages and the last one."""

    system: str
    earlier: Sequence[Message]
    prompt: UserMessage

    @classmethod
    def read(cls, messages: Messages, system: str = "") -> "Conversation":
        """Parse and check the messages. `system` goes before their own system prompt."""
        more, parsed = read_messages(messages)
        if not parsed or not isinstance(last := parsed[-1], UserMessage):
            raise ConfigError("The last message must be the user's, and say what to do.")
        if not (last.text.strip() or last.images):
            raise ConfigError("The last message is empty. Say what you want done.")
        return cls("\n\n".join(filter(None, (system, more))), parsed[:-1], last)


def read_messages(messages: Messages) -> tuple[str, list[Message]]:
    """Parse OpenAI-style messages into the system prompt and the rest."""
    system, parsed = [], list[Message]()
    for number, message in enumerate(messages, 1):
        try:
            role, (text, images) = message["role"], _content(message.get("content"))
            if role in ("system", "developer"):
                system.append(text)
            elif role == "user":
                parsed.append(UserMessage(text, images))
            elif role == "tool":
                parsed.append(ToolResult(message["tool_call_id"], text, images))
            elif role == "assistant":
                calls = (
                    ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
                    for call in message.get("tool_calls") or ()
                )
                parsed.append(AssistantMessage(text, tuple(calls)))
            else:
                raise ValueError(f"no role is named {role!r}")
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ConfigError(
                f"Message {number} is not in OpenAI's chat format ({error!r}). "
                'Write it as {"role": "user", "content": "..."}.'
            ) from None
    return "\n\n".join(system), parsed


def _content(content: Any) -> tuple[str, tuple[Image, ...]]:
    if content is None or isinstance(content, str):
        return content or "", ()
    texts, images = [], []
    for part in content:
        if part["type"] != "image_url":
            texts.append(part["text"])
        elif (url := part["image_url"]["url"]).startswith("data:"):
            images.append(attach(base64.b64decode(url.partition(",")[2])))
        else:
            raise ValueError("an image must be a data: URL")
    return "\n".join(texts), tuple(images)


def write_message(message: Message) -> dict[str, Any]:
    """One of our messages in OpenAI's chat format."""
    if isinstance(message, AssistantMessage):
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
        written = {"role": "assistant", "content": message.text}
        return {**written, "tool_calls": calls} if calls else written
    if isinstance(message, ToolResult):  # The format has no place for a result's images.
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    parts: list[Mapping[str, Any]] = [
        {"type": "image_url", "image_url": {"url": f"data:{i.media_type};base64,{i.data}"}}
        for i in message.images
    ]
    content = [{"type": "text", "text": message.text}, *parts] if parts else message.text
    return {"role": "user", "content": content}


def as_cells(messages: Iterable[Message]) -> Iterator[Cell]:
    """Turn messages into cells. Calls become raw cells, so that a re-run skips them."""
    messages = list(messages)
    results = {m.call_id: m.text for m in messages if isinstance(m, ToolResult)}
    for message in messages:
        if isinstance(message, UserMessage):
            yield Cell.prose(Role.USER, message.text, message.images)
        elif isinstance(message, AssistantMessage):
            cells = [_call(call, results.get(call.id) or "(no output)") for call in message.calls]
            if message.text.strip() or not cells:
                cells.insert(0, Cell.prose(Role.ASSISTANT, message.text))
            for cell in cells:
                cell.note(reply=cells[0].id)
                yield cell


def _call(call: ToolCall, result: str) -> Cell:
    try:
        cell, status = Cell.code(parse_call(call)[0], Role.CALL), CellStatus.OK
    except ValueError:
        cell, status = Cell.code(call.arguments, Role.CALL, tool=call.name), CellStatus.INVALID
    cell.note(call_id=call.id)
    cell.set_outputs([stream(result, "stdout")])
    cell.retire(status)
    views.fix(cell, result)
    return cell
