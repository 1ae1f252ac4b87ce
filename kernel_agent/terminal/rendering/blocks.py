"""Cut streamed Markdown into blocks that are final, so that each is drawn only once."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})")
_TABLE_RULE = re.compile(r"[ |:-]*-[ |:-]*")
_LONG = 40
"""Lines after which a block is cut at the next good place."""
_LONGEST = 300
_PREVIEW = 4_000


@dataclass(frozen=True)
class Block:
    source: str
    continues: bool
    """Whether it is the next part of a block that was too long to wait for."""


class Blocks:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial: list[str] = []
        self._tail = ""
        self._opening = ""
        """The line that opened the fence that we are in."""
        self._continues = False

    def feed(self, text: str) -> Iterator[Block]:
        *ended, rest = text.split("\n")
        for piece in ended:
            line = "".join([*self._partial, piece]).removesuffix("\r")
            self._partial, self._tail = [], ""
            yield from self._add(line)
        self._partial.append(rest)
        self._tail = (self._tail + rest)[-_PREVIEW:]

    def finish(self) -> Iterator[Block]:
        if self._tail:
            yield from self.feed("\n")
        yield from self._cut()
        self._opening = ""

    @property
    def pending(self) -> Block:
        """What is not final yet. Its size is bounded, whatever the reply's."""
        lines = [line[-_PREVIEW:] for line in self._lines]
        if len(lines) > _LONG:
            del lines[2:-_LONG]
        return Block("\n".join([*lines, self._tail]), self._continues)

    def _add(self, line: str) -> Iterator[Block]:
        lines, fence = self._lines, _FENCE.match(line)
        if opened := _FENCE.match(self._opening):
            closes = fence and fence[2].startswith(opened[2]) and fence[2] == line.strip()
            if closes and fence and len(fence[1]) < len(opened[1]) + 4:
                self._opening = ""
            elif len(lines) >= (_LONGEST if opened[1] else _LONG):
                yield from self._cut([self._opening])
            self._lines.append(line)
            return
        if lines and line[:1].strip() and not lines[-1].strip():
            yield from self._cut()
        elif len(lines) > 1 and "|" in lines[1] and _TABLE_RULE.fullmatch(lines[1]):
            if len(lines) >= _LONGEST:
                yield from self._cut(lines[:2])
        elif len(lines) >= (_LONG if line[:1].strip() else _LONGEST):
            yield from self._cut([])
        if self._lines or line.strip():
            self._lines.append(line)
        self._opening = line if fence else ""

    def _cut(self, carried: list[str] | None = None) -> Iterator[Block]:
        """With `carried`, the block goes on, and its next part opens with those lines."""
        if self._lines:
            yield Block("\n".join(self._lines) + "\n", self._continues)
        self._lines, self._continues = carried or [], carried is not None
