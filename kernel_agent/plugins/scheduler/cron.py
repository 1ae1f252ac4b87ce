"""Work out when a cron expression next matches.

cronsim finds the matching wall-clock times. This module adds the spellings that cronsim lacks, and
our rule for a change of clocks: cronsim would run a skipped 02:30 at 03:00, and we run it at 03:30.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LIMITS = (
    ("minutes run from 0 to 59", 59),
    ("hours run from 0 to 23", 23),
    ("days run from 1 to 31", 30),
    ("months run from 1 to 12", 11),
    ("weekdays run from 0 (Sunday) to 7 (Sunday again)", None),
)
"""For each field, its range in words and its largest step. cron reads `*/90` minutes as hourly."""


def _fields(expression: str) -> list[str]:
    """Split an expression into its five fields, spelled as cronsim reads them."""
    text = expression.strip().lower()
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)  # Full-width digits, for one.
    fields = _NICKNAMES.get(text, text).split()
    if len(fields) != 5:
        raise ValueError(f"it needs 5 fields, and has {len(fields)}")
    minute, hour, day, month, weekday = fields
    # Stored jobs may have stray text after `last` or a month's name. It has no effect.
    day = re.sub(r"last[^,]*", "L", day)
    month = re.sub(r"(^|,)([a-z]{3})[\d_][^,]*", r"\1\2", month)
    # Sunday is 7 at the end of a range that starts on another day, as in fri-sun.
    weekday = re.sub(r"\b(?!(?:sun|0+)-)(\w+)-(?:sun|0+)\b", r"\1-7", weekday)
    return [minute, hour, day, month, weekday]


def _check(fields: list[str]) -> None:
    """Check each field alone, so that an error can name it."""
    for index, (field, (limits, largest_step)) in enumerate(zip(fields, _LIMITS, strict=True)):
        alone = ["*"] * 5
        alone[index] = field
        try:
            CronSim(" ".join(alone), datetime.min)
        except CronSimError:
            raise ValueError(f"`{field}` is not valid, as {limits}") from None
        for step in re.findall(r"/(\d+)", field):
            if largest_step is not None and int(step) > largest_step:
                raise ValueError(f"the step {step} is too large, as {limits}")


class Cron:
    """The times at which a cron expression matches in a time zone."""

    def __init__(self, expression: str, zone: tzinfo) -> None:
        try:
            fields = _fields(expression)
            _check(fields)
        except ValueError as error:
            raise ValueError(
                f"Bad cron expression `{expression}`: {error}. "
                'Write "minute hour day month weekday", as in "30 9 * * mon-fri".'
            ) from None
        self._expression, self._zone = " ".join(fields), zone
        self._is_hourly = fields[1].startswith("*")

    def after(self, moment: float) -> float | None:
        """The first matching timestamp after `moment`, or None if there is none.

        A time that the clocks skip is delayed by the length of the skip. A time that they repeat
        matches only once, unless the hour field starts with `*`.
        """
        now = datetime.fromtimestamp(moment, self._zone).replace(tzinfo=None, fold=0)
        found: list[float] = []
        stop = None
        # Near a change of clocks, wall-clock order is not the order in time. So the search is
        # widened at both ends by the size of the change.
        for local in self._local_times(now - self._clock_change_near(moment)):
            if stop and local > stop:
                break
            first, second = (local.replace(tzinfo=self._zone, fold=f).timestamp() for f in (0, 1))
            instants = [first, second] if self._is_hourly and second > first else [first]
            found += [instant for instant in instants if instant > moment]
            if first > moment and stop is None:
                stop = local + self._clock_change_near(first)
        return min(found, default=None)

    def _local_times(self, start: datetime) -> Iterator[datetime]:
        try:
            return CronSim(self._expression, start)
        except CronSimError:  # Each field is valid, but the date never comes, as with 30 February.
            return iter(())

    def _clock_change_near(self, moment: float) -> timedelta:
        """By how much the clocks change within a day of `moment`."""
        days = (datetime.fromtimestamp(moment + day, self._zone) for day in (-86_400, 86_400))
        before, after = (each.utcoffset() or timedelta() for each in days)
        return abs(after - before)
