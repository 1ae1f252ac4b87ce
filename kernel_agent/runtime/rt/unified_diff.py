"""Make and apply unified diffs."""

from __future__ import annotations

import difflib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import git
from .finding import is_session
from .results import Rows, Text
from .textfiles import StrPath, TextFile, exact_lines, split_lines
from .transactions import all_or_nothing

_NO_NEWLINE = "\\ No newline at end of file\n"


@dataclass
class _Hunk:
    """One `@@` section of a diff, with the line number and the counts that its header gives."""

    line: int | None
    counts: tuple[int, int] | None
    rows: list[str] = field(default_factory=list)
    """Each starts with its sign, and ends in a newline unless the file's last line has none."""

    def side(self, sign: str) -> list[str]:
        """Return the lines before the change for `-`, or after it for `+`."""
        return [row[1:] for row in self.rows if row[0] in (" ", sign)]

    @property
    def is_complete(self) -> bool:
        return self.counts == (len(self.side("-")), len(self.side("+")))


@dataclass
class _Change:
    """The changes to one file. `old` is None for a new file, and `new` for a deleted one."""

    old: str | None
    new: str | None
    hunks: list[_Hunk] = field(default_factory=list)
    mode: int | None = None


def _parse_name(text: str) -> str | None:
    name = text.rstrip("\n").partition("\t")[0]
    if name.startswith('"'):  # git quotes and escapes a name with unusual characters.
        name = os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))
    return None if name == "/dev/null" else name


def _unprefixed(old: str | None, new: str | None) -> tuple[str | None, str | None]:
    """Remove git's `a/` and `b/` from a pair of names."""
    if (old or "a/").startswith("a/") and (new or "b/").startswith("b/"):
        return old and old[2:], new and new[2:]
    return old, new


def _parse(text: str) -> list[_Change]:
    lines = split_lines(text.strip("\r\n") + "\n")
    changes: list[_Change] = []
    hunk, at = None, 0
    in_git_header = False  # Between a `diff --git` line and its `---` line.
    while at < len(lines):
        line, following = lines[at], [*lines[at + 1 : at + 3], "", ""]
        at += 1
        if line.startswith("diff --git "):
            names = re.fullmatch(r'diff --git ("?a/.*) ("?b/.*)\n', line)
            old, new = (
                _unprefixed(_parse_name(names[1]), _parse_name(names[2])) if names else (None, None)
            )
            changes.append(_Change(old, new))
            hunk, in_git_header = None, True
        elif line[:4] == "--- " and following[0][:4] == "+++ " and following[1][:2] == "@@":
            mode = changes.pop().mode if in_git_header else None
            old, new = _unprefixed(_parse_name(line[4:]), _parse_name(following[0][4:]))
            changes.append(_Change(old, new, mode=mode))
            hunk, in_git_header, at = None, False, at + 1
        elif line.startswith("@@") and changes:
            found = re.match(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))?", line)
            counts = (int(found[2] or 1), int(found[3] or 1)) if found else None
            hunk = _Hunk(int(found[1]) if found else None, counts)
            changes[-1].hunks.append(hunk)
        elif hunk is not None and line.startswith("\\") and hunk.rows:
            hunk.rows[-1] = hunk.rows[-1].rstrip("\n")
        elif hunk is not None and line[0] in " +-\n":
            hunk.rows.append(" \n" if line == "\n" else line)
        elif hunk is not None and not hunk.is_complete:
            # Counts are often wrong, so they only tell a stray line from one after the hunk.
            raise ValueError(f"Line {at} of the patch must start with a space, + or -: {line!r}")
        elif line.startswith(("Binary files ", "GIT binary patch", "copy from ")):
            raise ValueError(f"rt.patch can't apply line {at}: {line!r}. Use `git apply`.")
        elif in_git_header:
            if found := re.fullmatch(r"new (file )?mode 100([0-7]{3})\n", line):
                changes[-1].mode = int(found[2], 8)
                changes[-1].old = None if found[1] else changes[-1].old
            elif line.startswith("deleted file mode"):
                changes[-1].new = None
        else:
            hunk = None
    if not changes or not all(change.old or change.new for change in changes):
        raise ValueError("This is no unified diff. Start with `--- a/path`, `+++ b/path` and `@@`.")
    return changes


def _locate(hunk: _Hunk, file: TextFile, lines: list[str], start: int, where: str) -> int:
    """Where a hunk's old lines stand. Its line number only decides between equal places."""
    wanted = [line.rstrip("\n") for line in hunk.side("-")]
    if not wanted:
        return len(lines) if hunk.line is None else max(start, min(hunk.line, len(lines)))
    places = [
        at
        for at in range(start, len(lines))
        if lines[at] == wanted[0] and lines[at : at + len(wanted)] == wanted
    ]
    if not places:  # Spaces at the end of a line are easy to miss when quoting it.
        bare, sought = [line.rstrip() for line in lines], [line.rstrip() for line in wanted]
        places = [at for at in range(start, len(bare)) if bare[at : at + len(sought)] == sought]
    if not places:
        hint = file.nearest("\n".join(wanted) + "\n")
        raise ValueError(f"{where} does not fit, so no file was changed.{hint}")
    if len(places) > 1 and hunk.line is None:
        raise ValueError(f"{where} fits in {len(places)} places. Give more context, or its line.")
    return min(places, key=lambda at: abs(at + 1 - (hunk.line or 0)))


def _apply_hunks(file: TextFile, hunks: list[_Hunk]) -> str:
    """Return the file's text with the hunks applied."""
    exact, newline = exact_lines(file.text), file.newline
    lines = [line.rstrip("\r\n") for line in exact]
    result, done = [], 0
    for number, hunk in enumerate(hunks, 1):
        # A blank line between two hunks is no part of either.
        while hunk.rows[-1:] == [" \n"] and not hunk.is_complete:
            hunk.rows.pop()
        at = _locate(hunk, file, lines, done, f"Hunk {number} of {file.path}")
        result += exact[done:at]
        for row in hunk.rows:
            if row[0] == " ":
                result.append(exact[at])  # With its own line end.
            elif row[0] == "+":
                result.append(row[1:].replace("\n", newline))
            if row[0] != "+":
                at += 1
        done = at
    result += exact[done:]
    ended = (line if line.endswith(("\n", "\r")) else line + newline for line in result[:-1])
    return "".join([*ended, *result[-1:]])


def patch(diff: str, *, encoding: str | None = None) -> Rows:
    """Apply a unified diff to one file or several: all of it, or nothing.

    It may create, delete and rename files. Hunks are found by their text, so wrong line numbers
    and counts do no harm. `encoding` is for all its files, except those that are plainly Unicode.
    """
    changes, done = _parse(diff), Rows()
    for change in changes:
        # `diff -u old new` names two files, and means to change the one that is there.
        if change.old and change.new and change.hunks and not os.path.exists(change.old):
            change.old = change.new
    with all_or_nothing(name for c in changes for name in (c.old, c.new) if name):
        done.extend(_apply_change(change, encoding) for change in changes)
    return done


def _load(path: str, encoding: str | None) -> TextFile:
    """Load a file to patch. One patch may also cover UTF-8 files, which `encoding` would damage."""
    if encoding:
        with suppress(ValueError):
            file = TextFile.load(path)
            if not file.guessed and not file.text.isascii():
                return file
    return TextFile.load(path, encoding)


def _apply_change(change: _Change, encoding: str | None) -> str:
    """Change one file on disk. Returns a line that says what was done."""
    old, new = change.old, change.new
    if new and new != old and os.path.lexists(new):
        raise FileExistsError(f"The patch makes {new}, which exists, so no file was changed.")
    if old and (change.hunks or not new):
        file = _load(old, encoding)
    else:
        file = TextFile(Path(new or ""), encoding=encoding or "utf-8")
    rows = [row for hunk in change.hunks for row in hunk.rows]
    file.check_can_add("".join(row for row in rows if row[0] == "+"))
    text = _apply_hunks(file, change.hunks)
    if new is None:
        if text:
            raise ValueError(f"The patch deletes {old}, but not all its lines. Nothing changed.")
        file.path.unlink()
        return f"Deleted {old}"
    if change.hunks or not old:
        file.save(text)
    if old and old != new:
        Path(new).parent.mkdir(parents=True, exist_ok=True)
        os.rename(old, new)
    if change.mode is not None:
        os.chmod(new, change.mode)
    signs = [row[0] for row in rows]
    if not old:
        verb = "Created"
    elif old == new:
        verb = "Patched"
    else:
        verb = f"Renamed {old} to"
    return f"{verb} {new} (+{signs.count('+')} -{signs.count('-')})"


def _unified(old: str, new: str, old_name: str, new_name: str) -> str:
    rows = difflib.unified_diff(split_lines(old), split_lines(new), old_name, new_name)
    return "".join(row if row.endswith("\n") else f"{row}\n{_NO_NEWLINE}" for row in rows)


def diff(path: StrPath = ".", other: StrPath | None = None, *, text: str | None = None) -> Text:
    """Return a unified diff: of `path` since git's last commit, or to the file `other` or `text`.

    Files that git doesn't track yet are included. No difference gives an empty string.
    """
    name = Path(path).expanduser().as_posix()
    if other is not None or text is not None:
        new = TextFile.load(other).text if other is not None else text or ""
        return Text(_unified(TextFile.load(path).text, new, f"a/{name}", f"b/{other or name}"))
    others = git.output("ls-files", "-z", "--others", "--exclude-standard", "--", name)
    if others is None:
        raise ValueError(f"{path} is in no git repository here. Pass a second file, or text=.")
    plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
    changed = git.output("diff", "--relative", *plain, "HEAD", "--", name)
    if changed is None:  # There is no commit yet.
        others += git.output("ls-files", "-z", "--", name) or b""
    parts = [(changed or b"").decode(errors="replace")]
    for file in sorted(file for file in git.names(others) if not is_session(file)):
        try:
            parts.append(_unified("", TextFile.load(file).text, "/dev/null", f"b/{file}"))
        except (OSError, ValueError):
            parts.append(f"Binary files /dev/null and b/{file} differ\n")
    return Text("".join(parts))
