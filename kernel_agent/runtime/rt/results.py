"""Return values that print compactly at the end of a cell and are still plain data."""

from __future__ import annotations

from typing import Any

_SHOWN_ROWS = 200


class Text(str):
    """A string that shows as itself, without quotes and escapes."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Rows(list[Any]):
    """A list that shows one item a line."""

    def __repr__(self) -> str:
        lines = [str(row) for row in self[:_SHOWN_ROWS]]
        if len(self) > _SHOWN_ROWS:
            lines.append(f"... {len(self) - _SHOWN_ROWS:,} more in this list")
        return "\n".join(lines) or "(none)"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))
