"""Cut streamed Markdown into blocks that are final, so that each is drawn only once."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})")
_TABLE_RULE = re.compile(r"[ |:-]*-[ |:-]*")
_SOFT_LIMIT = 40
"""Lines after which a block is cut at the next good place."""
_HARD_LIMIT = 300
"""Lines after which even a table or an indented block is cut."""
_PREVIEW_CHARS = 4_000


@dataclass(frozen=True)
class Block:
    """A piece of Markdown that can be drawn by itself."""

    source: str
    continues: bool
    """Whether it is the next part of a block that was too long to wait for."""


class Blocks:
    """Takes Markdown as it streams in, and yields each block once it is complete."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial: list[str] = []
        self._tail = ""
        self._opening = ""
        """The line that opened the current code fence."""
        self._continues = False

    def feed(self, text: str) -> Iterator[Block]:
        *ended, rest = text.split("\n")
        for piece in ended:
            line = "".join([*self._partial, piece]).removesuffix("\r")
            self._partial, self._tail = [], ""
            yield from self._add(line)
        self._partial.append(rest)
        self._tail = (self._tail + rest)[-_PREVIEW_CHARS:]

    def finish(self) -> Iterator[Block]:
        if self._tail:
            yield from self.feed("\n")
        yield from self._cut()
        self._opening = ""

    @property
    def pending(self) -> Block:
        """The block that is not complete yet, cut to a bounded size."""
        lines = [line[-_PREVIEW_CHARS:] for line in self._lines]
        if len(lines) > _SOFT_LIMIT:
            del lines[2:-_SOFT_LIMIT]
        return Block("\n".join([*lines, self._tail]), self._continues)

    def _add(self, line: str) -> Iterator[Block]:
        """Add a whole line, and yield the block before it if that has ended or is too long."""
        lines, fence = self._lines, _FENCE.match(line)
        if opened := _FENCE.match(self._opening):
            closes = fence and fence[2].startswith(opened[2]) and fence[2] == line.strip()
            if closes and fence and len(fence[1]) < len(opened[1]) + 4:
                self._opening = ""
            elif len(lines) >= (_HARD_LIMIT if opened[1] else _SOFT_LIMIT):
                yield from self._cut([self._opening])
            self._lines.append(line)
            return
        if lines and line[:1].strip() and not lines[-1].strip():
            yield from self._cut()
        elif len(lines) > 1 and "|" in lines[1] and _TABLE_RULE.fullmatch(lines[1]):
            if len(lines) >= _HARD_LIMIT:
                yield from self._cut(lines[:2])
        elif len(lines) >= (_SOFT_LIMIT if line[:1].strip() else _HARD_LIMIT):
            yield from self._cut([])
        if self._lines or line.strip():
            self._lines.append(line)
        self._opening = line if fence else ""

    def _cut(self, carried: list[str] | None = None) -> Iterator[Block]:
        """Yield the lines so far as a block.

        With `carried`, the block continues, and its next part opens with those lines.
        """
        if self._lines:
            yield Block("\n".join(self._lines) + "\n", self._continues)
        self._lines, self._continues = carried or [], carried is not None
