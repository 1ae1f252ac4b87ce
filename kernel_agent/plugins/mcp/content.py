"""Turn what a server sends into values for a cell, and pictures for the notebook."""

import base64
import html
from collections.abc import Callable, Iterable
from typing import Any

from mcp import types
from pydantic import BaseModel

Show = Callable[[dict[str, Any]], object]
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def as_data(item: BaseModel) -> dict[str, Any]:
    return item.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"icons", "meta"})


def summarise_tool(tool: types.Tool) -> dict[str, Any]:
    properties, required = tool.input_schema.get("properties"), tool.input_schema.get("required")
    arguments = []
    for name, schema in properties.items() if isinstance(properties, dict) else ():
        kind = schema.get("type") if isinstance(schema, dict) else None
        optional = "" if isinstance(required, list) and name in required else "?"
        arguments.append(f"{name}{optional}" + (f": {kind}" if isinstance(kind, str) else ""))
    description = " ".join((tool.description or "").split())
    return {
        "name": tool.name,
        "arguments": ", ".join(arguments),
        "description": description if len(description) <= 200 else f"{description[:200]}…",
        "read_only": bool(tool.annotations and tool.annotations.read_only_hint),
    }


def tool_value(result: types.CallToolResult, show: Show) -> Any:
    text, value = text_of(result.content, show), result.structured_content
    if value is None:
        return text
    # The SDKs wrap a value that is not an object in this way.
    return value["result"] if isinstance(value, dict) and list(value) == ["result"] else value


def resource_value(result: types.ReadResourceResult, show: Show) -> Any:
    parts: list[Any] = []
    for part in result.contents:
        if isinstance(part, types.TextResourceContents):
            parts.append(part.text)
        elif _decoded(part.blob) is None:
            raise ValueError(f"The server sent {part.uri} as something other than base64.")
        else:
            _binary(part.blob, part.mime_type, show)
            parts.append({"$type": "bytes", "value": part.blob})
    return parts[0] if len(parts) == 1 else parts


def prompt_text(result: types.GetPromptResult, show: Show) -> str:
    named = any(message.role != "user" for message in result.messages)
    return "\n\n".join(
        (f"{message.role}: " if named else "") + text_of([message.content], show)
        for message in result.messages
    )


def text_of(blocks: Iterable[Any], show: Show) -> str:
    """Join content blocks into text. Images and audio are shown, and leave a label in the text."""
    lines = []
    for block in blocks:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text) | types.TextResourceContents(text=text):
                lines.append(text)
            case types.ImageContent() | types.AudioContent():
                lines.append(_binary(block.data, block.mime_type, show))
            case types.BlobResourceContents(blob=blob, mime_type=kind, uri=uri):
                lines.append(f"{_binary(blob, kind, show)} {uri}")
            case types.ResourceLink(uri=uri, name=name):
                lines.append(f"[resource {name}, for rt.mcp.read] {uri}")
    return "\n".join(lines)


def _decoded(encoded: str) -> bytes | None:
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return None


def _binary(encoded: str, kind: str | None, show: Show) -> str:
    """Show it if a notebook can, and return a line that stands for it."""
    kind = (kind or "binary").lower().replace("image/jpg", "image/jpeg")
    if (data := _decoded(encoded)) is None:
        return f"[{kind}, damaged]"
    label, encoded = f"[{kind}, {len(data):,} bytes]", base64.b64encode(data).decode()
    if kind in _IMAGE_TYPES:
        show({kind: encoded, "text/plain": label})
    elif kind == "image/svg+xml":
        show({kind: data.decode(errors="replace"), "text/plain": label})
    elif kind.startswith("audio/"):
        player = f'<audio controls src="data:{html.escape(kind)};base64,{encoded}"></audio>'
        show({"text/html": player, "text/plain": label})
    return label
