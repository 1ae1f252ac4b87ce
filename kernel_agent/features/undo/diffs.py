"""Unified diffs of a cell's edits, small enough to keep in a notebook."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from kernel_agent.features.undo.snapshots import Snapshots
from kernel_agent.features.undo.versions import Edit, Version, open_content, version_at
from kernel_agent.runtime.stamps import is_folder
from kernel_agent.text import well_formed

_MAX_FILES = 20
_MAX_FILE_BYTES = 500_000
_MAX_CHANGED_LINES = 2_000
"""Past this, lines are not matched up, which can take quadratic time."""
_CHARS_PER_FILE, _CHARS_PER_DATA_FILE, _CHARS_PER_CELL = 8_000, 600, 30_000
_CHARS_IN_ALL = 200_000
_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".svg", ".log")
_HOLDS_SECRETS = re.compile(
    r"(^|/)(\.env(\..*|rc)?|.*\.(env|pem|key|p12)|id_\w+|\.(netrc|pgpass|pypirc|npmrc)"
    r"|(credentials|secrets?)(\.(json|toml|ya?ml|ini))?)$"
)


def _text(snapshots: Snapshots, version: Version | None) -> str | None:
    """A version's text, empty if there was no file. None if it is binary, large or not copied."""
    if version is None or is_folder(version.stamp):
        return ""
    data = (
        snapshots.contents.read(version.digest) if version.stamp.size <= _MAX_FILE_BYTES else None
    )
    return None if data is None or b"\0" in data else data.decode(errors="replace")


def _common_prefix_length(old: Iterable[str], new: Iterable[str]) -> int:
    count = 0
    for one, other in zip(old, new, strict=False):
        if one != other:
            break
        count += 1
    return count


def _unified(old: str, new: str, names: tuple[str, str], limit: int) -> str:
    """A unified diff, cut off at about `limit` characters."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    # Lines that both start or end with are not compared, except for three of context.
    start = max(0, _common_prefix_length(before, after) - 3)
    end = max(0, _common_prefix_length(reversed(before[start:]), reversed(after[start:])) - 3)
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    cut = max(len(before), len(after)) > _MAX_CHANGED_LINES
    lines, size = [], 0
    for line in difflib.unified_diff(
        before[:_MAX_CHANGED_LINES], after[:_MAX_CHANGED_LINES], *names
    ):
        if size + len(line) > limit:
            cut = True
            break
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
        size += len(line)
    return "".join(lines) + ("[... the rest of this diff is left out]\n" if cut else "")


def since(root: Path, earlier: Mapping[str, bytes | None], mask: Callable[[str], str]) -> str:
    """One masked diff of these files, from their earlier contents to what they are now."""
    parts, chars_left = [], _CHARS_IN_ALL
    for path, old in sorted(earlier.items(), key=lambda item: (item[1] is None, item[0])):
        now, new = version_at(root, path), None
        if now is not None and not is_folder(now.stamp):
            with open_content(str(root / path), now.stamp) as file:
                new = file.read(max(len(old or b""), _MAX_FILE_BYTES) + 1)
        if old == new:
            continue
        name = mask(well_formed(path))
        sides = [side or b"" for side in (old, new)]
        if _HOLDS_SECRETS.search(path):
            body = "It changed, and is not shown since it may hold secrets.\n"
        elif chars_left <= 0 or any(b"\0" in s or len(s) > _MAX_FILE_BYTES for s in sides):
            body = f"It was {'made' if old is None else 'deleted' if new is None else 'changed'}.\n"
        else:
            before = "/dev/null" if old is None else f"a/{name}"
            after = "/dev/null" if new is None else f"b/{name}"
            first, second = (mask(side.decode(errors="replace")) for side in sides)
            body = _unified(first, second, (before, after), _CHARS_PER_FILE)
        chars_left -= len(body)
        parts.append(f"diff --git a/{name} b/{name}\n{body}")
    return "".join(parts)


def diffs(snapshots: Snapshots, edits: list[Edit], mask: Callable[[str], str]) -> dict[str, str]:
    """The masked diffs of the first edited text files, by path."""
    found: dict[str, str] = {}
    chars_left = _CHARS_PER_CELL
    for edit in edits[: _MAX_FILES * 5]:
        if len(found) == _MAX_FILES or chars_left < _CHARS_PER_DATA_FILE:
            break
        if _HOLDS_SECRETS.search(edit.path):
            continue
        old, new = _text(snapshots, edit.old), _text(snapshots, edit.new)
        if old is None or new is None or old == new:
            continue
        path = mask(well_formed(edit.path))
        names = (f"a/{path}" if edit.old else "/dev/null", f"b/{path}" if edit.new else "/dev/null")
        limit = (
            _CHARS_PER_DATA_FILE
            if path.endswith(_DATA_SUFFIXES) and not (old and new)
            else min(_CHARS_PER_FILE, chars_left)
        )
        # Masked first: a diff's prefixes would split a secret of several lines.
        if text := _unified(mask(old), mask(new), names, limit):
            found[path] = text
            chars_left -= len(text)
    return found
