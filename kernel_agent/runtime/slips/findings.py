"""What the checks share: their register, the code that made a call, and the warnings so far."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from .. import column_names
from ..cell import Cell
from ..probes import Call

Check = Callable[[Call], None]
CHECKS: list[tuple[str, Check]] = []
"""Each check, with the path of a function whose calls it looks at."""

NO_MATCH = "no_match"
_MAX_CALLS = 200
"""How many calls from one place in the code are checked in a cell, to keep long loops fast."""
_MAX_WARNINGS = 20
_AGAIN = " It happened again in this loop, and these counts are of the first time."
_SEEKS_FAULTS = (
    r"\b(isna|isnull|isnan|isinf|is_null|is_nan|duplicated|is_duplicated|assert|empty|is_empty)\b"
    r"|< *0 *[])]|(?i:outlier|invalid|missing|duplicate|\bdup|\bbad)"
    r"""|== *['"](?i:\W?|n/?a|nan|null)['"]"""
)
_RUNTIME = __name__.removesuffix("slips.findings")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def checks(*paths: str) -> Callable[[Check], Check]:
    """Register a check for the functions at these paths."""

    def register(check: Check) -> Check:
        CHECKS.extend((path, check) for path in paths)
        return check

    return register


class Findings:
    """The warnings of one cell."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.warnings: dict[tuple[Any, ...], dict[str, str]] = {}
        """By the place in the code, the kind, the column, and the cell's line that led there."""
        self.withdrawn: set[tuple[Any, ...]] = set()
        """Places and kinds, with None for the column."""
        self.date_orders: dict[tuple[Any, ...], dict[str, str]] = {}
        """For each place that reads single dates, an example of each order that it has used."""
        self.calls: Counter[tuple[Any, ...]] = Counter()
        self.eager: dict[int, tuple[Any, Any]] = {}
        """Lazy frames that were run for the checks, each with its result."""
        self.bytes_run = 0
        self.sound_mask: tuple[Callable[[], Any], list[Any]] | None = None
        """A weak reference to the latest mask of sound conditions, with their columns."""

    def add(
        self, place: Any, code: str, kind: str, text: str, column: Any = None, in_loop: bool = False
    ) -> None:
        """`code` is a line of the cell's statement, and `column` the only column that it spoils."""
        warning = {"kind": kind, "text": text, "code": code.strip()[:200]}
        if isinstance(column, str):
            warning["column"] = column
        key = place, kind, warning.get("column"), warning["code"]
        if first := self.warnings.get(key):
            if in_loop and kind != "no_effect":
                first["text"] = first["text"].removesuffix(_AGAIN) + _AGAIN
        elif len(self.listed()) < _MAX_WARNINGS:
            self.warnings[key] = warning

    def listed(self) -> list[dict[str, str]]:
        """A value that matches nothing is left out if its line has a warning of what followed."""
        found = [
            (k[0][:2], each) for k, each in self.warnings.items() if k[:3] not in self.withdrawn
        ]
        followed = {line for line, each in found if each["kind"] in ("empty_filter", "no_effect")}
        return [each for line, each in found if each["kind"] != NO_MATCH or line not in followed]


current = Findings({})


class Site:
    """The place in the person's or the model's code from which a library was called."""

    def __init__(self, frame: FrameType, inside: list[FrameType]) -> None:
        self._frame = frame
        self.inside = inside
        """The library's frames between that place and the probed function, innermost first."""
        self.place = (frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)

    @property
    def source(self) -> str:
        """The cell or the file."""
        return "".join(linecache.getlines(self._frame.f_code.co_filename))

    @property
    def statement(self) -> str:
        return _statement_at(self.source, self._frame.f_lineno)

    def says(self, pattern: str) -> bool:
        """Whether the statement matches a pattern, such as one that shows an intention."""
        return re.search(pattern, self.statement) is not None

    def warn(self, kind: str, text: str, values: str = "", column: Any = None) -> None:
        """Add a warning. `values` is a further sentence, which quotes the data."""
        if values and column_names.with_values:
            text += f" {values}"
        top = self._top()
        line = linecache.getline(top.f_code.co_filename, top.f_lineno) if top else ""
        in_loop = self.is_repeated or (top is not None and _is_in_loop(top))
        current.add(self.place, line, kind, text, column, in_loop)

    @property
    def seeks_faults(self) -> bool:
        """Whether the statement looks for bad rows, and so is meant to find none."""
        if self.says(_SEEKS_FAULTS):
            return True
        if not (target := re.match(r"\s*(\w+) *=[^=]", self.statement)):
            return False
        tested = rf"(assert|if)\b.*(len\({target[1]}\)|\b{target[1]}\.(is_)?(empty|height))"
        return re.search(tested, self.source) is not None

    @property
    def is_repeated(self) -> bool:
        """Whether it is in a loop or an applied function, where some rounds may find nothing."""
        caller = self._frame.f_back
        is_applied = caller is not None and str(caller.f_globals.get("__name__")).startswith(
            "pandas."
        )
        return is_applied or _is_in_loop(self._frame)

    def withdraw(self, kind: str) -> None:
        """Give no warning of this kind for this place, whatever its other calls did."""
        current.withdrawn.add((self.place, kind, None))

    @property
    def cell_source(self) -> str:
        top = self._top()
        return "".join(linecache.getlines(top.f_code.co_filename)) if top else ""

    def _top(self) -> FrameType | None:
        """The frame of the cell's top level. None in another thread."""
        frame: FrameType | None = self._frame
        while frame:
            name = frame.f_code.co_name
            is_top = name == "<module>" or name.startswith("<cell line")
            if is_top and frame.f_globals is current.namespace:
                break
            frame = frame.f_back
        return frame


def _is_in_loop(frame: FrameType) -> bool:
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return any(first <= frame.f_lineno <= last for first, last in _loops(source))


@functools.lru_cache(maxsize=8)
def _loops(source: str) -> list[tuple[int, int]]:
    """The first and the last line of each loop."""
    kinds = (ast.For, ast.While, ast.ListComp, ast.DictComp, ast.GeneratorExp)
    loops = (node for node in ast.walk(parsed(source)) if isinstance(node, kinds))
    return [(node.lineno, node.end_lineno or 0) for node in loops]


def site_of(call: Call, *through: str, purpose: str = "") -> Site | None:
    """Where a call came from, or None if it is a library's own business or was checked enough.

    The library may make the call on the person's behalf, in one of the functions named `through`.
    Checks that share a call have a `purpose` each, so that each has its own count of calls.
    """
    if not through and call.is_from_library:  # Most calls are, so this saves a walk of the stack.
        return None
    inside, frame = call.library_frames()
    if frame is None or not is_own_code(frame):
        return None
    called = [each.f_code.co_name for each in inside if each.f_code.co_name != "wrapper"]
    if inside and (not called or called[-1] not in through):
        return None
    site = Site(frame, inside)
    current.calls[site.place, purpose] += 1
    return site if current.calls[site.place, purpose] <= _MAX_CALLS else None


def is_own_code(frame: FrameType) -> bool:
    """Whether a frame is of a cell or of a project's module, and not of an installed package."""
    if frame.f_globals is current.namespace:
        return True
    file = frame.f_code.co_filename
    is_installed = "site-packages" in file or "dist-packages" in file
    is_ours = str(frame.f_globals.get("__name__")).startswith(_RUNTIME)
    return not (is_installed or is_ours or file.startswith(("<frozen", _STANDARD_LIBRARY)))


def python_of(cell: Cell) -> str:
    """The cell's code without IPython's magics. To take them out is slow, and seldom needed."""
    return cell.source if parsed(cell.source).body else str(cell.shell.transform_cell(cell.source))


@functools.lru_cache(maxsize=8)
def parsed(source: str) -> ast.Module:
    try:
        # A string with a bad escape would repeat the warning that IPython has already given.
        return ast.parse(re.sub(r"""\\(?![\n'"\\])|\\\\""", "  ", source))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


@functools.lru_cache(maxsize=256)
def _statement_at(source: str, line: int) -> str:
    """The innermost statement at a line. Of a compound statement, it is the header."""
    first = last = line
    for node in ast.walk(parsed(source)):
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            first, last = node.lineno, node.end_lineno or line
            if body := getattr(node, "body", None):
                last = max(line, body[0].lineno - 1)
    return "\n".join(source.split("\n")[first - 1 : last])


def remember(known: dict[Any, Any], key: Any, value: Any, *, most: int) -> None:
    """Store a value in a dict that keeps only the latest."""
    known.pop(key, None)
    known[key] = value
    if len(known) > most:
        del known[next(iter(known))]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown_code(statement: str) -> str:
    text = " ".join(statement.split())
    return f"`{text if len(text) <= 70 else text[:69] + '…'}`"


def named(name: Any, otherwise: str = "a column") -> str:
    """A column's name for a message."""
    if name is None or name == "":
        return otherwise
    text = str(column_names.told(name))[:60]
    return f"`{text if text.isprintable() else repr(text)[1:-1]}`"


def quoted(values: Iterable[Any], most: int = 3) -> str:
    """The first few distinct values for a message."""
    texts: dict[str, None] = {}
    for value in values:
        texts[repr(value[:40]) if isinstance(value, str) else " ".join(str(value).split())[:40]] = (
            None
        )
        if len(texts) == most:
            break
    return ", ".join(texts)
