"""Read and change text files, keeping their encoding, byte order mark and line ends."""

from __future__ import annotations

import codecs
import difflib
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Union

from .results import Text

StrPath = Union[str, "os.PathLike[str]"]

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LINE_END = re.compile(r"\r\n|\r|\n")

before_saving: list[Callable[[str], None]] = []
"""Each is given a file's real path before the file is changed."""


@dataclass
class TextFile:
    """A file's exact text, with what it takes to write it back the same way."""

    path: Path
    text: str = ""
    encoding: str = "utf-8"
    mark: bytes = b""
    """The byte order mark, if the file has one."""
    guessed: bool = False
    """Whether the real encoding is unknown, so that `text` may be misread."""

    @classmethod
    def load(cls, path: StrPath, encoding: str | None = None) -> TextFile:
        """Read a file in the encoding of its byte order mark, else `encoding`, else UTF-8."""
        file = Path(path).expanduser()
        data = file.read_bytes()
        for mark, marked in _BYTE_ORDER_MARKS:
            if data.startswith(mark):
                return cls(file, data[len(mark) :].decode(marked), marked, mark)
        if encoding:
            return cls(file, data.decode(encoding), encoding)
        if b"\0" in data:
            raise ValueError(f"{path} is not text. If it is UTF-16, pass encoding='utf-16-le'.")
        try:
            return cls(file, data.decode())
        except UnicodeDecodeError:
            # Either of these encodes back to the same bytes, whatever the real encoding is.
            # cp1252 is the likelier, but leaves five bytes undefined.
            guess = "latin-1" if re.search(b"[\x81\x8d\x8f\x90\x9d]", data) else "cp1252"
            return cls(file, data.decode(guess), guess, guessed=True)

    @property
    def newline(self) -> str:
        """The file's most common line end."""
        ends = _LINE_END.findall(self.text)
        return max(("\n", "\r\n", "\r"), key=ends.count)

    def with_line_ends(self, text: str) -> str:
        return _LINE_END.sub(self.newline, text)

    def check_can_add(self, text: str) -> None:
        """Refuse new text that is not ASCII if the encoding is a guess.

        A wrong guess would store other letters: the byte for é in cp1252 is й in cp1251.
        """
        if self.guessed and not text.isascii():
            character = next(c for c in text if not c.isascii())
            raise ValueError(
                f"{self.path} is not UTF-8 and its encoding is unknown, so {character!r} can't be "
                "written safely. Nothing was changed. Find the encoding in which "
                "rt.read(path, encoding=...) looks right, such as 'cp1252', 'cp1251' or 'gbk', "
                "and pass the same encoding= here."
            )

    def nearest(self, wanted: str) -> str:
        """Return a hint for an error message about text that was not found in the file."""
        if self.guessed and not wanted.isascii():
            return " The file is not UTF-8, so its letters may be misread. Pass its encoding=."
        return _nearest(self.text, wanted)

    def save(self, text: str) -> None:
        """Replace the file's contents. Check any new text with `check_can_add` first."""
        try:
            data = self.mark + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{self.path} is in {self.encoding}, which has no {text[error.start]!r}, so it was "
                "not changed. To convert it, use rt.write(path, text, encoding='utf-8')."
            ) from None
        for notify in before_saving:
            notify(os.path.realpath(self.path))
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(data)
            return
        # In place, which keeps links and permissions. The old text goes back if the disk is full.
        old = self.path.read_bytes()
        try:
            _overwrite(self.path, data)
        except OSError:
            _overwrite(self.path, old)
            raise


def _overwrite(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


def split_lines(text: str) -> list[str]:
    """Lines as editors count them, each ending in a plain newline if it had any."""
    return re.findall(r"[^\n]*\n|[^\n]+", _LINE_END.sub("\n", text))


def exact_lines(text: str) -> list[str]:
    """The same lines, each with the end that it has."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def read(
    path: StrPath, start: int = 1, end: int | None = None, encoding: str | None = None
) -> Text:
    """Return a file's text, or its lines `start` to `end`, counted from 1."""
    file = TextFile.load(path, encoding)
    if file.guessed:
        print(
            f"[{path} is not UTF-8. Read as {file.encoding}: pass encoding= if that looks wrong.]",
            file=sys.stderr,
        )
    lines = split_lines(file.text)
    if start > max(len(lines), 1):
        print(f"[{path} has only {len(lines)} lines.]", file=sys.stderr)
    return Text("".join(lines[max(start, 1) - 1 : end]))


def write(path: StrPath, text: str, encoding: str | None = None) -> Text:
    """Create or replace a text file, and its folders. It keeps its encoding and line ends."""
    if not isinstance(text, str):
        raise TypeError(f"rt.write takes a str, not {type(text).__name__}.")
    try:
        file = TextFile.load(path)
    except (FileNotFoundError, ValueError):
        file = TextFile(Path(path).expanduser())
    if encoding:
        file.encoding, file.mark = encoding, b""
    elif file.guessed:
        # Lines that were read from the file and are written back unchanged keep their bytes.
        new_lines = Counter(_LINE_END.split(text)) - Counter(_LINE_END.split(file.text))
        file.check_can_add("".join(new_lines))
    file.save(file.with_line_ends(text) if _LINE_END.search(file.text) else text)
    return Text(f"Wrote {path} ({len(split_lines(text)):,} lines)")


def edit(
    path: StrPath, old: str, new: str, *, all: bool = False, encoding: str | None = None
) -> Text:
    """Replace the one place where `old` stands in a file with `new`, or every place with `all`."""
    if not old:
        raise ValueError("`old` is empty. Give the text to replace, or use rt.write.")
    file = TextFile.load(path, encoding)
    file.check_can_add(new)
    # A line end in `old` matches one of any kind, but never half of a CRLF.
    pattern = re.compile(r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, _LINE_END.split(old))))
    places = [match.start() for match in pattern.finditer(file.text)]
    if not places:
        raise ValueError(f"`old` is not in {path}.{file.nearest(old)}")
    if file.guessed and any(_may_be_inside_a_character(file.text, at) for at in places):
        raise ValueError(
            f"{path} is not UTF-8 and its encoding is unknown, so `old` may match a part of "
            "another character. Nothing was changed. Pass the file's encoding=, such as 'cp1252', "
            "'cp932' or 'gbk'."
        )
    lines = ", ".join(str(len(_LINE_END.findall(file.text, 0, at)) + 1) for at in places[:10])
    if len(places) > 1 and not all:
        raise ValueError(
            f"`old` stands {len(places)} times in {path} (lines {lines}). "
            "Include more of its surroundings, or pass all=True."
        )
    replacement = file.with_line_ends(new)
    file.save(pattern.sub(lambda _: replacement, file.text))
    return Text(f"Edited {path} at line{'s' if len(places) > 1 else ''} {lines}")


def _may_be_inside_a_character(text: str, at: int) -> bool:
    """In Shift JIS, GBK and Big5, the byte after a non-ASCII one can belong to its character."""
    return at > 0 and not text[at - 1].isascii() and text[at] >= "0"


def insert(path: StrPath, line: int | None, text: str, encoding: str | None = None) -> Text:
    """Insert whole lines so that the first is number `line`, counted from 1. None appends."""
    file = TextFile.load(path, encoding)
    file.check_can_add(text)
    lines = exact_lines(file.text)
    line = len(lines) + 1 if line is None else line
    if not 1 <= line <= len(lines) + 1:
        raise ValueError(f"{path} has {len(lines)} lines. Give a line from 1 to {len(lines) + 1}.")
    head, added = "".join(lines[: line - 1]), file.with_line_ends(text)
    if head and not head.endswith(("\n", "\r")):
        head += file.newline
    if not added.endswith(file.newline):
        added += file.newline
    file.save(head + added + "".join(lines[line - 1 :]))
    return Text(f"Inserted into {path} at line {line}")


def _nearest(text: str, wanted: str) -> str:
    """Return a sentence that quotes the lines most like `wanted`, or nothing if none are."""
    lines, sought = split_lines(text), split_lines(wanted)
    anchor = max(sought, key=lambda line: len(line.strip()))
    stripped = [line.strip() for line in lines]
    close = difflib.get_close_matches(anchor.strip(), stripped, n=1, cutoff=0.5)
    if not close:
        return ""
    first = max(0, stripped.index(close[0]) - sought.index(anchor))
    return f" The nearest match is at line {first + 1}:\n" + "".join(
        lines[first : first + len(sought)]
    )
