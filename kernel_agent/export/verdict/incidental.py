"""Decide whether a difference between the session and a re-run is incidental.

A difference is incidental if the same results are shown in another way, as in another order or
with the time of the run, or if it is noise on which no claim rests. Noise is output that also
varies between re-runs. What the re-runs agree on must be as it was in the session.
"""

import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from kernel_agent.analysis import syntax
from kernel_agent.context.views import outputs_text
from kernel_agent.export.comparison import images
from kernel_agent.export.comparison.outputs import Comparison, Mismatch
from kernel_agent.export.runner import ReplayRunner
from kernel_agent.export.sources.figures import figures
from kernel_agent.export.verdict.chance import Chance
from kernel_agent.export.verdict.luck import CellLuck
from kernel_agent.export.verdict.shown import NUMBER, PLACEHOLDER, has_number, words
from kernel_agent.notebook.cells import Cell, Role

_DAY = r"\d{4}[-/]\d\d[-/]\d\d|\d\d?/\d\d?/\d{2,4}|(?:\w{3},? )?(?:\w{3} +\d\d?|\d\d \w{3} \d{4})"
_TIMESTAMP = re.compile(
    rf"((?:(?:{_DAY})[ T,]+)?(?<![\d:])\d\d?:\d\d(?::\d\d(?:\.\d+|,\d{{3}}(?![\d,]))?)?"
    r"(?:[+-]\d\d:?\d\d| [AP]M)?(?![\d:]))"
)
_TIME_UNIT = re.compile(r" ?([mµun]?s|sec(ond)?s?|min|it/s)\b")
_TIME_LABEL = re.compile(r"(time|elapsed|took|duration|seconds)[_\W]*$", re.IGNORECASE)
_SHORT_TIMING = re.compile(r"(total time=|elapsed:|\btook) *\d\.\d+ ?s\b", re.IGNORECASE)
_LISTS_FOLDER = r"listdir|scandir|iterdir|i?r?glob|walk"
_LISTING_COMMAND = re.compile(r"(^\s*[!%]?|[|;&'\"]\s*)(ls|ll|dir|tree|du|find|stat)\b", re.M)
_LISTING_LINE = re.compile(r"[-dl][-rwxsStT]{9}.*|total \S+|\d+ director.*|\S+ \.")
_CLOSING = {"{": "}", "[": "]", "(": ")"}
_FINE_DETAIL = images.Distance(area=0.003, thickness=0.02)
_MAX_DETAIL = images.Distance(area=0.05, thickness=0.08)


class IncidentalRules:
    """Judges the differences of one re-run."""

    def __init__(self, runner: ReplayRunner, answers: Sequence[Cell]) -> None:
        self._runner = runner
        self._comparison = Comparison(runner.config.settings.replay)
        said = "\n\n".join(answer.text for answer in answers)
        self._figures = figures(said)
        recorded = runner.config.record
        prompts = (cell.text for cell in recorded.notebook.cells if cell.role is Role.USER)
        self._given = "\n".join([*prompts, *(o.cell.source for o in runner.outcomes.values())])
        self._words = words(said)

    def explain(
        self,
        code: str,
        mismatch: Mismatch,
        luck: CellLuck,
        others: Sequence[str | bytes] | None,
        *,
        is_evidence: bool,
    ) -> str:
        """What is incidental in a difference, as a phrase. Empty if it is not all incidental.

        `code` is the code that showed it, and is empty for a file. `others` is what other re-runs
        gave in the same place. None stands for runs that are yet to be made, and that may show
        anything to be noise.
        """
        old, new = mismatch.whole
        if isinstance(old, bytes) and isinstance(new, bytes):
            is_drawing = luck.plots_draws and not luck.cause
            return _random_detail(old, new, others) if is_drawing else ""
        if not isinstance(old, str) or not isinstance(new, str):
            return ""
        if luck.shows_only_samples and not luck.cause:
            others = None  # It takes no further run to know that a sample varies.
        texts = None if others is None else [str(text) for text in others]
        varies = texts is None or any(text != new for text in texts)
        if mismatch.plain is not None:
            # The plain text of an output is judged apart, and says what the output means.
            may_vary = varies or luck.is_unordered
            if may_vary and not luck.cause and not PLACEHOLDER.fullmatch(mismatch.plain):
                return "details of its HTML that change from run to run"
            return ""
        reasons, lost, gained = self._set_aside_forms(old, new, luck, varies)
        if lost or gained:
            reason = self._order(lost, gained, luck, varies) or self._listing(code, lost + gained)
            if not reason and varies and _is_noise(gained, new, texts):
                reason = self._noise(lost, luck, is_evidence)
            if not reason:
                return ""
            reasons.append(reason)
        return "" if self._loses_evidence(old, new) else " and ".join(dict.fromkeys(reasons))

    def _set_aside_forms(
        self, old: str, new: str, luck: CellLuck, varies: bool
    ) -> tuple[list[str], list[str], list[str]]:
        """The reasons for the lines that say the same, and the old and new lines that remain."""
        before, now = old.splitlines(), new.splitlines()
        if len(before) != len(now):
            counts = Counter(before), Counter(now)
            lost, gained = counts[0] - counts[1], counts[1] - counts[0]
            return [], list(lost.elements()), list(gained.elements())
        reasons, pairs, header = [], [], ""
        for first, second in zip(before, now, strict=True):
            if self._comparison.same_line(first, second):
                header = header if NUMBER.search(first) else first
            elif self._same_items(first, second, luck.is_unordered):
                reasons.append("the order of items that have no fixed order")
            elif self._same_but_for_timestamps(first, second):
                reasons.append("the time of the run")
            elif Chance.NOW in luck.marks and self._same_but_for_date(first, second):
                reasons.append("the date of the run")
            elif not luck.cause and self._is_timing(first, second, header, varies):
                reasons.append("timings")
            else:
                pairs.append((first, second))
        return reasons, [first for first, _ in pairs], [second for _, second in pairs]

    def _is_timing(self, before: str, now: str, header: str, varies: bool) -> bool:
        """Whether only timings differ. Rounded ones may well repeat from one re-run to the next."""
        if varies:
            return _same_but_for_timings(before, now, header)
        return _SHORT_TIMING.sub("", before) == _SHORT_TIMING.sub("", now)

    def _same_but_for_date(self, before: str, now: str) -> bool:
        old, new = (re.split(f"({_DAY})", line) for line in (before, now))
        today = time.strftime("%Y-%m-%d", time.localtime(self._runner.started))
        changed = (b for a, b in zip(old[1::2], new[1::2], strict=False) if a != b)
        return old[::2] == new[::2] and all(day.replace("/", "-") == today for day in changed)

    def _same_items(self, before: str, now: str, any_bracket: bool) -> bool:
        return len(before) == len(now) and self._comparison.same_line(
            _sort_items(before, any_bracket), _sort_items(now, any_bracket)
        )

    def _same_but_for_timestamps(self, before: str, now: str) -> bool:
        old, new = _TIMESTAMP.split(before), _TIMESTAMP.split(now)
        if len(old) != len(new) or not all(map(self._comparison.same_line, old[::2], new[::2])):
            return False
        seconds = range(int(self._runner.started), int(self._runner.ended) + 60, 30)
        minutes = {
            time.strftime(form, convert(second))
            for second in seconds
            for convert in (time.localtime, time.gmtime)
            for form in ("%H:%M", "%I:%M")
        }
        changed = (b for a, b in zip(old[1::2], new[1::2], strict=True) if a != b)
        return all(re.findall(r"\d\d?:\d\d", stamp)[0].zfill(5) in minutes for stamp in changed)

    def _order(self, lost: list[str], gained: list[str], luck: CellLuck, varies: bool) -> str:
        """Rows may move if the code leaves their order open, or if they move between re-runs."""
        if len(lost) != len(gained) or luck.cause or not (luck.is_unordered or varies):
            return ""
        orders = [(lost, gained)]
        if luck.is_unordered and [line.split()[:1] for line in lost] == [
            line.split()[:1] for line in gained
        ]:
            # A frame's row numbers stay in place when its rows move.
            rest = [[re.sub(r"^\d+ (?=\S+ )", "", line) for line in each] for each in orders[0]]
            orders.append((rest[0], rest[1]))
        same = self._comparison.same_line
        is_same = any(all(map(same, sorted(old), sorted(new))) for old, new in orders)
        return "the order of rows that have no fixed order" if is_same else ""

    def _listing(self, code: str, lines: list[str]) -> str:
        """The scratch copy has its own dates, and the folder has gained notebooks since."""
        has_details = bool(_LISTING_COMMAND.search(code)) or syntax.has_call(code, r"rt\.files")
        if not (has_details or syntax.has_call(code, _LISTS_FOLDER)):
            return ""
        names: set[str] = set()
        with suppress(OSError):
            names = {path.name for path in self._runner.config.record.workspace.iterdir()}

        def is_listing(line: str) -> bool:
            parts = set(re.findall(r"[\w.-]+", line))
            files = {part for part in parts if part in names or ".ipynb" in part}
            if has_details:
                return bool(files or _LISTING_LINE.fullmatch(line))
            # A number beside a file's name may be a result that was computed from the file.
            return bool(files) and not any(NUMBER.fullmatch(part) for part in parts - files)

        return "a listing of the folder" if all(map(is_listing, lines)) else ""

    def _noise(self, lost: list[str], luck: CellLuck, is_evidence: bool) -> str:
        if Chance.SAMPLE in luck.marks and not luck.cause:
            return "a random sample of rows"
        if is_evidence or words("\n".join(lost)) & (self._words | {"true", "false"}):
            return ""
        return "output that changes from run to run"

    def _loses_evidence(self, old: str, new: str) -> bool:
        """Whether an answer uses a word or figure of this output that the re-run shows nowhere."""
        said = words(old) & self._words
        used = [figure for figure in self._figures if has_number(old, figure)]
        if not said and not used:
            return False
        shown = (outputs_text(outcome.outputs) for outcome in self._runner.outcomes.values())
        now = "\n".join([self._given, new, *shown])
        return bool(said - words(now)) or not all(has_number(now, figure) for figure in used)


def _shape(line: str) -> tuple[bool, ...]:
    return tuple(word[-1].isdigit() for word in line.split())


def _is_noise(gained: Iterable[str], new: str, others: Collection[str] | None) -> bool:
    """Whether each new line varies between re-runs, or is a row like one that does.

    A small sample may repeat a row by chance.
    """
    if others is None:
        return True
    lines = new.splitlines()
    varying = {
        _shape(line)
        for other in others
        for line, theirs in zip(lines, [*other.splitlines(), *[""] * len(lines)], strict=False)
        if line != theirs
    }
    return all(_shape(line) in varying for line in gained)


def _same_but_for_timings(before: str, now: str, header: str) -> bool:
    """Whether only numbers differ that a unit, a label or their column's name calls a time."""
    old, new = NUMBER.split(before), NUMBER.split(now)
    if old[::2] != new[::2]:
        return False
    columns, width = header.split(), len(now.split())
    for at in range(1, len(new), 2):
        if old[at] == new[at] or _TIME_UNIT.match(new[at + 1]) or _TIME_LABEL.search(new[at - 1]):
            continue
        # A row starts with its index, and a value with spaces shifts what comes after it.
        place = len("".join(new[: at + 1]).split()) - 1
        places = (place - 1, place - width + len(columns))
        if not any(0 <= n < len(columns) and _TIME_LABEL.search(columns[n]) for n in places):
            return False
    return True


def _sort_items(line: str, any_bracket: bool) -> str:
    """A line with each set's items sorted and, with `any_bracket`, those of lists and dicts."""
    groups: list[tuple[str, list[str]]] = [("", [""])]
    for token in re.findall(r"""'[^']*'|"[^"]*"|, |[^][{}(),'"]+|.""", line):
        opening, items = groups[-1]
        if token in _CLOSING:
            groups.append((token, [""]))
        elif token == ", ":
            items.append("")
        elif token == _CLOSING.get(opening):
            groups.pop()
            is_set = opening == "{" and not any(re.match(r"('[^']*'|[^':]*): ", i) for i in items)
            if is_set or (any_bracket and opening != "("):
                items.sort()
            groups[-1][1][-1] += opening + ", ".join(items) + token
        else:
            items[-1] += token
    return "".join(opening + ", ".join(items) for opening, items in groups)


def _random_detail(old: bytes, new: bytes, others: Sequence[str | bytes] | None) -> str:
    """The session's figure must be near that of a re-run, or as near as those are to each other."""
    again = [other for other in others or () if isinstance(other, bytes)]
    limit = _MAX_DETAIL
    if others is not None:
        spread = [images.distance(new, other) for other in again if other != old]
        limit = images.Distance(
            min(limit.area, max([_FINE_DETAIL.area, *(1.5 * d.area for d in spread)])),
            min(limit.thickness, max([_FINE_DETAIL.thickness, *(2 * d.thickness for d in spread)])),
        )
    distances = (images.distance(old, other) for other in (new, *again))
    if any(d.area <= limit.area and d.thickness <= limit.thickness for d in distances):
        return "details drawn at random, such as error bars, as far as a rough comparison can tell"
    return ""
