"""Estimate how big a request is, and correct the estimate by what the server has reported."""

import base64
import io
import json
import math
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernel_agent.context.history import Block, History
from kernel_agent.messages import AssistantMessage, Image, Message
from kernel_agent.notebook.cells import Role
from kernel_agent.notebook.store import Notebook

# Tokens for one character of each kind. Other characters count by their length in UTF-8.
_WEIGHTS = (
    (string.ascii_letters.encode(), 0.22),
    (string.digits.encode(), 0.6),
    (string.punctuation.encode() + b"\n", 0.6),
    (b" \t\r", 0.08),
)
_PER_EXTRA_BYTE = 0.45
_PIXELS_PER_TOKEN = 750
_IMAGE_TOKENS = (85, 1600)
# A report outside these bounds counts something else, such as only the uncached part.
_SCALE_BOUNDS = (0.5, 4.0)


@dataclass(frozen=True)
class Size:
    """The size of a request or a part of one, in the three units that servers limit."""

    tokens: float = 0
    images: float = 0
    bytes: float = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(
            self.tokens + other.tokens, self.images + other.images, self.bytes + other.bytes
        )

    def __sub__(self, other: "Size") -> "Size":
        return self + other * -1

    def __mul__(self, factor: float) -> "Size":
        return Size(self.tokens * factor, self.images * factor, self.bytes * factor)

    def within(self, limit: "Size") -> bool:
        return (
            self.tokens <= limit.tokens
            and self.images <= limit.images
            and self.bytes <= limit.bytes
        )


_FRAMING = Size(8, 0, 120)
_TOOL = Size(100, 0, 1000)


def text_size(text: str) -> Size:
    data = text.encode(errors="replace")
    tokens = (len(data) - len(text)) * _PER_EXTRA_BYTE
    for kind, weight in _WEIGHTS:
        tokens += (len(data) - len(data.translate(None, kind))) * weight
    escapes = len(data) - len(data.translate(None, b'\n\t\r"\\'))
    return Size(math.ceil(tokens), 0, len(data) + escapes)


def image_size(image: Image) -> Size:
    import PIL.Image

    least, most = _IMAGE_TOKENS
    try:
        pixels = math.prod(PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).size)
    except Exception:  # It may come from metadata, and decoders fail in many ways.
        pixels = most * _PIXELS_PER_TOKEN
    return Size(min(max(pixels // _PIXELS_PER_TOKEN, least), most), 1, len(image.data) + 200)


def _message_size(message: Message, sees_images: bool) -> Size:
    size = _FRAMING + text_size(message.text)
    if not isinstance(message, AssistantMessage):
        return sum(map(image_size, message.images if sees_images else ()), size)
    for call in message.calls:
        size += _FRAMING + text_size(call.arguments) + Size(bytes=call.arguments.count("\\"))
    if message.reasoning or message.native:
        size += text_size(message.reasoning) + Size(bytes=len(json.dumps(message.native)))
    return size


class Meter:
    """Estimates the size of the history, measuring each block once. Call `update` first."""

    def __init__(self, history: History, notebook: Notebook) -> None:
        self._history, self._notebook = history, notebook
        self.blocks: list[Block] = []
        self.scale = 1.0
        """Reported tokens for each estimated one."""
        self._sums = [Size()]
        self._head = _TOOL
        self._sees_images = True
        self._epoch_start = 0

    def update(self, sees_images: bool) -> Size:
        """Measure any new blocks, and return the size of the next request.

        Do not call it in the middle of a reply, whose cells still change.
        """
        current, known = self._history.blocks, self.blocks
        while known and (
            sees_images != self._sees_images
            or len(known) > len(current)
            or known[-1] is not current[len(known) - 1]
        ):
            known.pop()
            self._sums.pop()
        self._sees_images = sees_images
        new = current[len(known) :]
        self._epoch_start = self._epoch_start if known else 0
        if not known or any(cell.meta.system is not None for block in new for cell in block.cells):
            self._head = _TOOL + text_size(self._history.request().system)
        for block in new:
            self._calibrate(block)
            sizes = (_message_size(message, sees_images) for message in block.messages)
            self._sums.append(sum(sizes, self._sums[-1]))
            known.append(block)
        return self.head + self.after(0)

    def _calibrate(self, block: Block) -> None:
        """Correct `scale` by the server's token count, which a reply's first cell records."""
        first = block.cells[0]
        usage, place, scale = first.meta.usage, self._notebook.place(first), None
        if first.role is Role.SUMMARY:
            self._epoch_start = place  # The replies that it keeps were counted in another epoch.
            scale = first.meta.token_scale
        elif place > self._epoch_start and not first.meta.estimated:
            reported = usage.get("input_tokens") if usage else None
            if isinstance(reported, int):
                scale = min(reported, 10**9) / (self._head.tokens + self._sums[-1].tokens)
        if isinstance(scale, float) and scale > _SCALE_BOUNDS[0] / 2:
            self.scale = min(max(scale, _SCALE_BOUNDS[0]), _SCALE_BOUNDS[1])

    @property
    def head(self) -> Size:
        """The system prompt and the tool."""
        return self.scaled(self._head)

    @property
    def unread(self) -> int:
        """The index of the first block that the model has yet to answer.

        A notice may follow the last results, which are then unread too.
        """
        last = len(self.blocks) - 1
        if last > 0 and self.blocks[last - 1].cells[-1].role is Role.CALL:
            is_reply = self.blocks[last].cells[0].role in (Role.CALL, Role.ASSISTANT)
            return last if is_reply else last - 1
        return max(last, 0)

    def after(self, start: int) -> Size:
        return self.between(start, len(self.blocks))

    def between(self, start: int, end: int) -> Size:
        return self.scaled(self._sums[end] - self._sums[start])

    def scaled(self, size: Size) -> Size:
        return replace(size, tokens=size.tokens * self.scale)

    def messages(self, end: int) -> Sequence[Message]:
        return [message for block in self.blocks[:end] for message in block.messages]
