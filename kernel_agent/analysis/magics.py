"""Parse a cell, magics and all, without the cost of importing IPython."""

import ast
import re
import textwrap
import warnings

MAGIC = "__magic__"
"""In the tree, a magic is a call of this name with its own name, its line and its body."""

_LINE = re.compile(r"(\s*(?:[\w.,() \[\]*]+=\s*)?)(!!?|%(?=\w))(.*)", re.DOTALL)
_AUTOMATIC = re.compile(r"(rm|rmdir|mv|cp|mkdir|cat|pip|conda|uv) +[^=(\n][^\n]*")
_PYTHON_BODY = ("time", "timeit", "capture", "prun", "python", "python3", "memit")
_MOST_MAGICS = 300


def parse(code: str) -> ast.Module:
    """The tree is empty if the cell is not valid, since none of it will run."""
    code = textwrap.dedent(code.replace("\r\n", "\n")).strip("\n")
    if code.startswith("%%"):
        head, _, body = code[2:].partition("\n")
        name, _, line = head.strip().partition(" ")
        if name in _PYTHON_BODY:
            return parse(body)
        code = f"{MAGIC}({name!r}, {line!r}, {body!r})"
    elif _AUTOMATIC.fullmatch(code):
        code = f"!{code}"
    lines = code.split("\n")
    for _ in range(_MOST_MAGICS):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines))
        except SyntaxError as error:
            # Only a line at which Python stumbles is a magic. One within a string is not.
            if not _rewrite(lines, (error.lineno or 0) - 1):
                break
        except (ValueError, RecursionError, MemoryError):
            break
    return ast.Module([], [])


def _rewrite(lines: list[str], at: int) -> bool:
    if not 0 <= at < len(lines):
        return False
    while lines[at].endswith("\\") and at + 1 < len(lines):
        lines[at] = lines[at][:-1] + lines.pop(at + 1)
    if found := _LINE.fullmatch(lines[at]):
        start, mark, rest = found.groups()
        name, _, line = rest.partition(" ") if mark == "%" else ("sx", "", rest)
        if name in _PYTHON_BODY:
            lines[at] = start + (re.sub(r"^\s*(-\w ?\d* +)*", "", line) or "pass")
        else:
            lines[at] = f"{start}{MAGIC}({name!r}, {line!r}, '')"
        return True
    if asked := re.fullmatch(r"(\s*)(\?.*|\S+\?)\s*", lines[at]):
        lines[at] = f"{asked[1]}pass"
    return bool(asked)
