"""An editor's prompt, as text and images."""

import base64
import binascii
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from acp import schema

from kernel_agent.acp.content import fenced
from kernel_agent.errors import ConfigError


def read_prompt(blocks: Sequence[Any], cwd: Path) -> tuple[str, list[bytes]]:
    """Return the prompt's text and images.

    A mentioned file's name stays in its sentence, and its content follows the prompt.
    """
    text, attached, images = "", [], []
    was_text = False
    for block in blocks:
        if is_text := isinstance(block, schema.TextContentBlock):
            text += ("\n\n" if was_text else "") + block.text
        elif isinstance(block, schema.ImageContentBlock):
            images.append(_decoded(block.data))
        elif isinstance(block, schema.ResourceContentBlock):
            text += _mention(text, _name(block.uri, cwd))
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            resource, name = block.resource, _name(block.resource.uri, cwd)
            text += _mention(text, name)
            if isinstance(resource, schema.TextResourceContents):
                attached.append(f"`{name}`, as it is in the editor:\n\n{fenced(resource.text)}")
            elif (resource.mime_type or "").startswith("image/"):
                images.append(_decoded(resource.blob))
        else:
            raise ConfigError(f"A prompt can't hold {block.type}. Send text, files or images.")
        was_text = is_text
    return "\n\n".join([text.strip(), *attached]), images


def _mention(before: str, name: str) -> str:
    return f"{' ' if before[-1:].strip() else ''}`{name}`"


def _name(uri: str, cwd: Path) -> str:
    parts = urlsplit(uri)
    if parts.scheme != "file":
        return uri
    path = Path(url2pathname(parts.path))
    name = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
    return f"{name}#{parts.fragment}" if parts.fragment else name


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except (binascii.Error, ValueError):
        raise ConfigError("An image in the prompt is not base64. Attach it again.") from None
