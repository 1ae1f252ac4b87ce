"""Unified diffs of a cell's edits, small enough to keep in a notebook."""

import difflib
import re
from collections.abc import Callable, Iterable

from kernel_agent.features.undo.snapshots import Edit, Snapshots, Version
from kernel_agent.notebook.cells import clean
from kernel_agent.runtime.stamps import is_folder

_FILES = 20
_LARGEST = 500_000
_CHANGED_LINES = 2_000
"""Past this, lines are not matched up, which can take quadratic time."""
_EACH, _NEW_DATA, _ALL = 8_000, 600, 30_000
_DATA = (".csv", ".tsv", ".jsonl", ".ndjson", ".svg", ".log")
_HOLDS_SECRETS = re.compile(
    r"(^|/)(\.env(\..*|rc)?|.*\.(env|pem|key|p12)|id_\w+|\.(netrc|pgpass|pypirc|npmrc)"
    r"|(credentials|secrets?)(\.(json|toml|ya?ml|ini))?)$"
)


def _text(snapshots: Snapshots, version: Version | None) -> str | None:
    if version is None or is_folder(version.stamp):
        return ""
    data = snapshots.read(version.digest) if version.stamp.size <= _LARGEST else None
    return None if data is None or b"\0" in data else data.decode(errors="replace")


def _shared(old: Iterable[str], new: Iterable[str]) -> int:
    count = 0
    for one, other in zip(old, new, strict=False):
        if one != other:
            break
        count += 1
    return count


def _unified(old: str, new: str, names: tuple[str, str], limit: int) -> str:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    start = max(0, _shared(before, after) - 3)
    end = max(0, _shared(reversed(before[start:]), reversed(after[start:])) - 3)
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    cut = max(len(before), len(after)) > _CHANGED_LINES
    lines, size = [], 0
    for line in difflib.unified_diff(before[:_CHANGED_LINES], after[:_CHANGED_LINES], *names):
        if size + len(line) > limit:
            cut = True
            break
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
        size += len(line)
    return "".join(lines) + ("[... the rest of this diff is left out]\n" if cut else "")


def diffs(snapshots: Snapshots, edits: list[Edit], mask: Callable[[str], str]) -> dict[str, str]:
    found: dict[str, str] = {}
    room = _ALL
    for edit in sorted(edits, key=lambda edit: (edit.old is None, edit.path))[: _FILES * 5]:
        if len(found) == _FILES or room < _NEW_DATA:
            break
        if _HOLDS_SECRETS.search(edit.path):
            continue
        old, new = _text(snapshots, edit.old), _text(snapshots, edit.new)
        if old is None or new is None or old == new:
            continue
        path = mask(clean(edit.path))
        names = (f"a/{path}" if edit.old else "/dev/null", f"b/{path}" if edit.new else "/dev/null")
        limit = _NEW_DATA if path.endswith(_DATA) and not (old and new) else min(_EACH, room)
        # Masked first: a diff's prefixes would split a secret of several lines.
        if text := _unified(mask(old), mask(new), names, limit):
            found[path] = text
            room -= len(text)
    return found
