"""Decide whether two runs of a cell showed the same."""

import base64
import binascii
import json
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from kernel_agent.config.replay import ReplaySettings
from kernel_agent.context.views import plain
from kernel_agent.events import Output
from kernel_agent.export.comparison.images import same_pixels
from kernel_agent.export.comparison.timings import TimingLine

_DECIMAL = re.compile(r"(?<![\w.])(-?(?:\d+\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+))(?!\w|\.\d)")
_TEMP = rf"(?:{re.escape(tempfile.gettempdir())}|/tmp|(?:/private)?/var/folders/[^/]+/[^/]+/T)"
_NOISE = [
    (re.compile(pattern, re.MULTILINE), blank)
    for pattern, blank in (
        (r"\bat 0x[0-9a-fA-F]{6,}", "at <address>"),
        (r"ipykernel_\d+[/\\]\d+\.py", "<cell>"),
        (rf"(?<![\w./]){_TEMP}(?:/replay-\w+/temp)?(?:/[^\s/'\"]+|\b)", "<temp>"),
        (r"(?<=[/\\])tmp[a-z0-9_]{8}\b", "<temp>"),
        (r"^(CPU times: |Wall time: ).*", r"\1<time>"),
        (r"^.* per loop \(mean .*|^The slowest run took .*\n", ""),
        (r"^(.*\d+ (?:passed|failed|tests?)\b.* in )[\d.]+s\b.*", r"\1<time>"),
        (r"\[[\d:]+(<[\d:?]+)?, +[\d.?]+\w*(/s|s/\w+)", "[<time>"),
        (r"(Date: +)\w{3}, \d\d \w{3} \d{4}|(Time: +)\d\d:\d\d:\d\d(?=   )", "<time>"),
        (r"^\[?\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}(?=[\] :])", "<time>"),
    )
]
# Python shows a warning once, so it moves to another cell when the first is left out.
_WARNING = re.compile(
    r"^\S.*\.py:\d+: \w*Warning: .*\n(?:.*\n){0,15}?  \S.*\n|^\S.*:\d+: \w*Warning: .*\n"
    r"|^Matplotlib is building the font cache.*\n",
    re.MULTILINE,
)
_MARKUP_NOISE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|altair-viz-[0-9a-f]{32}|\bT_[0-9a-f]{5}"
    r"|(?<=[\"#])(?:[pmh]|image)[0-9a-f]{10}\b|<dc:date>.*?</dc:date>|(?<=sk-)[a-z]+-id-\d+"
    r"|(?<=_)[0-9a-f]{32}\b|<th>(Date|Time): *</th>\s*<td>[^<]*(?=</td> *<th>)"
)
_PIXELS = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NOT_COMPARED = ("application/vnd.jupyter.widget-view+json",)
_MAX_EXCERPT = 200
NOTHING = "(nothing)"


@dataclass(frozen=True)
class Mismatch:
    """What differs, with an excerpt from each run."""

    what: str
    before: str = ""
    now: str = ""
    whole: tuple[str | bytes | None, str | bytes | None] = (None, None)
    """Both sides in full, where they are text or images."""
    place: str = ""
    """Which of a cell's outputs this is, to find it in another run."""
    plain: str | None = None
    """For markup: the plain text of the same output."""


class Comparison:
    """Compares outputs and text within the tolerance. Each method returns None for a match."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings

    def outputs(
        self,
        before: Sequence[Output],
        now: Sequence[Output],
        timings: tuple[list[TimingLine], bool] = ([], False),
    ) -> Mismatch | None:
        return next(self.mismatches(before, now, timings), None)

    def mismatches(
        self,
        before: Sequence[Output],
        now: Sequence[Output],
        timings: tuple[list[TimingLine], bool],
    ) -> Iterator[Mismatch]:
        """Every part of a cell's outputs that differs."""
        lines, value_is_time = timings
        if found := self.shown("the error", error_text(before), error_text(now)):
            yield Mismatch(found.what, found.before, found.now)
        for name, what in (("stdout", "the printed text"), ("stderr", "the text on stderr")):
            if found := self.shown(what, _stream(before, name, lines), _stream(now, name, lines)):
                yield replace(found, place=name)
        pairs = zip_longest(_bundles(before, value_is_time), _bundles(now, value_is_time))
        for number, (old, new) in enumerate(pairs):
            for found in self._bundle(old, new):
                yield replace(found, place=f"{number} {found.what}")

    def _bundle(
        self, before: dict[str, Any] | None, now: dict[str, Any] | None
    ) -> Iterator[Mismatch]:
        if before is None or now is None:
            texts = [str((each or {}).get("text/plain", NOTHING)) for each in (before, now)]
            yield Mismatch(
                "the number of outputs", texts[0][:_MAX_EXCERPT], texts[1][:_MAX_EXCERPT]
            )
            return
        is_picture = [any(mime.startswith("image/") for mime in each) for each in (before, now)]
        # Front ends add forms of their own to an output, such as a PNG of a chart.
        shared = sorted(before.keys() & now.keys(), key=lambda mime: (mime != "text/plain", mime))
        if (before and not shared) or (is_picture[0] != is_picture[1] and len(shared) < 2):
            yield Mismatch("the kind of output", ", ".join(before), ", ".join(now))
            return
        for mime in shared:
            old, new = before[mime], now[mime]
            if old == new or mime in _NOT_COMPARED:
                continue
            if mime in _PIXELS:
                pictures = _decoded(old), _decoded(new)
                found = None if same_pixels(*pictures) else Mismatch("a figure", whole=pictures)
            elif mime == "text/plain":
                found = self.shown("the value shown", plain(old), plain(new))
            else:
                old, new = (
                    x if isinstance(x, str) else json.dumps(x, sort_keys=True) for x in (old, new)
                )
                found = self.markup("a figure" if "svg" in mime else f"the {mime} output", old, new)
                if found:
                    # Only a page is known to show the same thing as the plain text.
                    text = str(now.get("text/plain", "")) if mime == "text/html" else ""
                    found = replace(found, plain=text)
            if found:
                yield found

    def markup(self, what: str, before: str, now: str) -> Mismatch | None:
        """Compare HTML or SVG, ignoring the random ids of its elements."""
        return self.shown(what, _MARKUP_NOISE.sub("", before), _MARKUP_NOISE.sub("", now))

    def shown(self, what: str, before: str, now: str) -> Mismatch | None:
        """Compare displayed text, ignoring padding, addresses, temporary paths and timings."""
        return (
            None if before == now else self.text(what, _without_noise(before), _without_noise(now))
        )

    def text(self, what: str, before: str, now: str) -> Mismatch | None:
        """Compare text line by line. Only decimals may differ, within the tolerance."""
        for old, new in zip_longest(before.splitlines(), now.splitlines()):
            if old is None or new is None or not self.same_line(old, new):
                old, new = (NOTHING if line is None else line for line in (old, new))
                at = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
                start = max(0, at - _MAX_EXCERPT // 2)
                end = start + _MAX_EXCERPT
                return Mismatch(what, old[start:end], new[start:end], (before, now))
        return None

    def same_line(self, before: str, now: str) -> bool:
        if before == now:
            return True
        old, new = _DECIMAL.split(before), _DECIMAL.split(now)
        return old[::2] == new[::2] and all(map(self._close, old[1::2], new[1::2]))

    def _close(self, before: str, now: str) -> bool:
        old, new, limits = float(before), float(now), self._settings
        close = math.isclose(old, new, rel_tol=limits.rel_tol, abs_tol=limits.abs_tol)
        return before == now or (close and math.isfinite(old))


def _without_noise(text: str) -> str:
    for pattern, blank in _NOISE:
        text = pattern.sub(blank, text)
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except (binascii.Error, ValueError):
        return data.encode(errors="replace")


def error_text(outputs: Sequence[Output]) -> str:
    errors = (o for o in outputs if o.get("output_type") == "error")
    texts = (f"{error.get('ename')}: {error.get('evalue')}" for error in errors)
    return re.sub(r"\(\d+\.py, line", "(line", plain("\n".join(texts))) or "(no error)"


def without_warnings(text: str) -> str:
    return _WARNING.sub("", text)


def _stream(outputs: Sequence[Output], name: str, timings: list[TimingLine]) -> str:
    text = plain("".join(str(o.get("text", "")) for o in outputs if o.get("name") == name))
    for line in timings:
        text = line.blank(text)
    return without_warnings(text) if name == "stderr" else text


def _bundles(outputs: Sequence[Output], value_is_time: bool) -> list[dict[str, Any]]:
    kinds = ("display_data",) if value_is_time else ("display_data", "execute_result")
    return [o.get("data", {}) for o in outputs if o.get("output_type") in kinds]
