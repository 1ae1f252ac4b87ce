"""Find where a cell prints a timing, from its code: `12 ms` may just as well be a result."""

import ast
import re
from dataclasses import dataclass

from kernel_agent.analysis import syntax

_CLOCK = re.compile(
    r"(^|\.)((perf_counter|monotonic|process_time)(_ns)?|default_timer|timeit|utcnow)$"
    r"|^(time\.)?time(_ns)?$|(^|\.)(datetime|Timestamp)\.now$"
)
_CONVERSIONS = ("round", "int", "float", "str", "format", "abs", "timedelta")
_TIME_ATTRIBUTES = ("total_seconds", "isoformat", "timestamp", "seconds", "microseconds")
_TIME = r"(\d[\d.,:/eT+-]*(?: \d\d:[\d:.+]+)?)"
_FIELD = re.compile(r"%[-+ #\d.]*[sdfgre]|\{[^{}]*\}")
_ANY = ".*?"


@dataclass(frozen=True)
class TimingLine:
    """A printed line with a timing in each group."""

    pattern: re.Pattern[str]
    labelled: bool
    """Whether the line has words, by which it can be told from other lines."""
    last: bool
    """Whether the cell's last statement prints it."""

    def blank(self, text: str) -> str:
        found = list(self.pattern.finditer(text))
        if not self.labelled and len(found) > 1:  # One bare number looks like another.
            found = found[-1:] if self.last else []
        spans = [m.span(n) for m in found for n in range(1, self.pattern.groups + 1)]
        for start, end in reversed(spans):
            text = f"{text[:start]}<time>{text[end:]}"
        return text


def is_clock_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _CLOCK.search(syntax.dotted(node.func)) is not None


class TimingFinder:
    """Follows the variables that hold times. Give it a notebook's cells in order."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        """The variables that hold a time or a duration."""
        self._in_functions: list[TimingLine] = []

    def lines(self, source: str) -> tuple[list[TimingLine], bool]:
        """The lines of the cell's streams that hold a timing, and whether its value is one."""
        body = syntax.tree(source).body
        found = list(self._in_functions)
        for statement in body:
            nodes = [n for n in ast.walk(statement) if isinstance(n, ast.Assign | ast.Call)]
            for node in sorted(nodes, key=lambda n: (n.lineno, n.col_offset)):
                if isinstance(node, ast.Assign):
                    names = {target.id for target in node.targets if isinstance(target, ast.Name)}
                    if self._is_time(node.value):
                        self.names |= names
                    else:
                        self.names -= names
                elif line := self._printed(node, getattr(body[-1], "value", None) is node):
                    # A bare number that a loop or branch prints can't be told from other numbers.
                    if line.labelled or isinstance(statement, ast.Expr):
                        found.append(line)
                    if line.labelled and isinstance(statement, ast.FunctionDef | ast.ClassDef):
                        self._in_functions.append(line)
        last = body[-1] if body else None
        return found, isinstance(last, ast.Expr) and self._is_time(last.value)

    def _is_time(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name):
                return name in self.names
            case ast.BinOp(left, ast.Sub() | ast.Add(), right):
                return self._is_time(left) and self._is_time(right)
            case ast.BinOp(left, ast.Mult() | ast.Div(), ast.Constant()):
                return self._is_time(left)
            case ast.BinOp(ast.Constant(), ast.Mult(), right) | ast.BinOp(_, ast.Div(), right):
                return self._is_time(right)
            case ast.Call(ast.Attribute(value, "strftime"), [ast.Constant(str(form))]):
                return self._is_time(value) and re.search("%[MSTX]", form) is not None
            case ast.Attribute(value, attr) | ast.Call(ast.Attribute(value, attr)) if (
                attr in _TIME_ATTRIBUTES
            ):
                return self._is_time(value)
            case ast.Call(ast.Name(name), [first, *_]) if name in _CONVERSIONS:
                return self._is_time(first)
        return is_clock_call(node)

    def _printed(self, call: ast.Call, last: bool) -> TimingLine | None:
        """The line that a `print` call prints, if it holds a timing."""
        if syntax.dotted(call.func) != "print" or any(k.arg == "sep" for k in call.keywords):
            return None
        pattern = " ".join(map(self._pattern, call.args))
        if _TIME not in pattern:
            return None
        labelled = any(letter.isalpha() for letter in pattern.replace(_TIME, ""))
        return TimingLine(re.compile(f"^{pattern}$", re.MULTILINE), labelled, last)

    def _pattern(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(str(text)):
                return re.escape(text)
            case ast.JoinedStr(parts):
                return "".join(map(self._pattern, parts))
            case ast.FormattedValue(value):
                return f" *{_TIME}" if self._is_time(value) else _ANY
            case ast.BinOp(ast.Constant(str(text)), ast.Mod(), right):
                return self._filled(text, right.elts if isinstance(right, ast.Tuple) else [right])
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), values):
                return self._filled(text, values)
        return _TIME if self._is_time(node) else _ANY

    def _filled(self, text: str, values: list[ast.expr]) -> str:
        first, *rest = map(re.escape, _FIELD.split(text))
        if len(rest) != len(values):
            return _ANY
        pairs = zip(values, rest, strict=True)
        return first + "".join(self._pattern(value) + after for value, after in pairs)
