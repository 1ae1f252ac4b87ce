"""Whether a reply gives the expected answer. It gets one guess, so hedging never passes."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

_LABELLED = re.compile(r"\banswer[*_`]*\s*[:：][*_`]*\s*(.+)", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?<![\w.])(?:-[$€£]?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,3})?",
    re.IGNORECASE | re.ASCII,
)


def stated(output: str) -> str:
    """What follows the last `Answer:`, or else the first line."""
    lines = [x for x in output.splitlines() if not re.fullmatch(r"\s*((```|~~~)\w*\s*)?", x)]
    labelled: list[str] = _LABELLED.findall("\n".join(lines))
    if labelled:
        return labelled[-1].strip()
    return lines[0].strip() if lines else ""


def matches(output: str, expect: Any, prompt: str = "", tolerance: float | None = None) -> bool:
    if isinstance(expect, list | dict):
        texts = (stated(output), output)
        return any(_same(_structure(text, expect), expect, tolerance) for text in texts)
    if _plain(output) == _plain(str(expect)):
        return True
    answer = stated(output)
    if (wanted := _as_number(expect)) is not None:
        found = _numbers(answer)
        if len(found) > 1:  # A sentence may repeat the question's own numbers.
            found -= _numbers(prompt)
        return len(found) == 1 and _is_close(found.pop(), wanted, tolerance)
    if isinstance(expect, bool):
        pattern = "true|yes" if expect else "false|no"
    else:
        pattern = re.escape(_plain(str(expect)))
    return bool(re.fullmatch(rf"(.*\b(is|are|was|were):? [\"']?)?({pattern})", _plain(answer)))


def _plain(text: str) -> str:
    words = re.sub(r"\*\*|`", "", text).casefold().split()
    return " ".join(words).rstrip(".").strip("*\"'“”‘’ ").rstrip(".") or text.strip()


def _numbers(text: str) -> set[Decimal]:
    found = _NUMBER.findall(text.replace("−", "-"))
    return {Decimal(re.sub(r"[,$€£]", "", number)) for number in found if len(number) < 400}


def _as_number(value: Any) -> Decimal | None:
    text = str(value).strip()
    if re.match(r"0\d", text):
        return None  # A code, such as 007.
    return next(iter(_numbers(text)), None) if _NUMBER.fullmatch(text) else None


def _is_close(found: Decimal, wanted: Decimal, tolerance: float | None) -> bool:
    """Whether two numbers agree.

    With no tolerance, a whole number must be exact, and any other must round to `wanted`.
    """
    places = int(wanted.as_tuple().exponent)
    allowed = Decimal(5).scaleb(places - 1) if places < 0 else Decimal(0)
    if wanted == wanted.to_integral_value():
        allowed = Decimal(0) if places >= 0 else Decimal("1e-9")
    with suppress(ArithmeticError):
        return abs(found - wanted) <= (allowed if tolerance is None else Decimal(str(tolerance)))
    return False


def _structure(text: str, expect: Any) -> Any:
    """Read a reply as a list or a dict, in JSON, in Python or separated by commas."""
    text = re.sub(r"^`+(json|python)?|`+$", "", text.strip().removesuffix(".")).strip()
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            if isinstance(value := read(text), list | tuple | dict):
                return value
    return text.strip("[]").split(",") if isinstance(expect, list) else None


def _same(found: Any, expect: Any, tolerance: float | None) -> bool:
    if isinstance(expect, dict):
        found = {str(key): item for key, item in found.items()} if isinstance(found, dict) else None
        if found is None or found.keys() != expect.keys():
            return False
        return all(_same(found[key], item, tolerance) for key, item in expect.items())
    if isinstance(expect, list):
        if not isinstance(found, list | tuple) or len(found) != len(expect):
            return False
        return all(_same(a, b, tolerance) for a, b in zip(found, expect, strict=True))
    number, wanted = _as_number(found), _as_number(expect)
    if number is not None and wanted is not None:
        return _is_close(number, wanted, tolerance)
    return _plain(str(found)) == _plain(str(expect))
