"""Standard cron on APScheduler's triggers, which differ from it in three ways.

They count weekdays from Monday, need both day fields to match where cron needs either, and don't
follow cron's rule for the hours that a change of clocks skips or repeats.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from apscheduler.triggers.cron import CronTrigger

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TERM = re.compile(r"(?:\*|(\d+)(?:-(\d+))?)(?:/(\d+))?")
_HORIZON = timedelta(days=41 * 366)
"""The longest wait for a 29 February on a given weekday."""


def _numbered(field: str, names: tuple[str, ...], first: int) -> str:
    for number, name in enumerate(names, first):
        field = re.sub(rf"\b{name}\b", str(number), field)
    return field


def _weekdays(field: str) -> str:
    days: set[str] = set()
    for term in _numbered(field, _DAYS, 0).split(","):
        if (found := _TERM.fullmatch(term)) is None:
            raise ValueError(f"`{term}` is no weekday")
        first, last, step = found.groups()
        low = int(first or 0)
        high = int(last) if last else low if first and not step else 7
        high = 7 if high == 0 < low else high  # As in fri-sun.
        if not low <= high <= 7 or int(step or 1) == 0:
            raise ValueError("weekdays run from 0 (Sunday) to 7 (Sunday again)")
        days.update(_DAYS[day % 7] for day in range(low, high + 1, int(step or 1)))
    return ",".join(sorted(days))


class Cron:
    def __init__(self, expression: str, zone: tzinfo) -> None:
        self._zone, text = zone, expression.strip().lower()
        try:
            if len(fields := _NICKNAMES.get(text, text).split()) != 5:
                raise ValueError(f"it needs 5 fields, and has {len(fields)}")
            minute, hour, day, month, weekday = fields
            self._is_hourly = hour.startswith("*")
            days: list[dict[str, Any]] = [{"day": day}, {"day_of_week": _weekdays(weekday)}]
            if day.startswith("*") or weekday.startswith("*"):
                days = [days[0] | days[1]]
            rest = {"minute": minute, "hour": hour, "month": _numbered(month, _MONTHS, 1)}
            # They see wall-clock times only, dressed as UTC.
            self._triggers = [CronTrigger(**rest, **each, timezone=UTC) for each in days]
        except ValueError as error:
            raise ValueError(
                f"Bad cron expression `{expression}`: {error}. "
                'Write "minute hour day month weekday", as in "30 9 * * mon-fri".'
            ) from None

    def _on_the_wall(self, start: datetime) -> Iterator[datetime]:
        while True:
            for trigger in self._triggers:
                trigger.end_date = start + _HORIZON
            times = [t for each in self._triggers if (t := each.get_next_fire_time(None, start))]
            if not times:
                return
            yield (wall := min(times))
            start = wall + timedelta(seconds=1)

    def _shift_near(self, moment: float) -> timedelta:
        days = (datetime.fromtimestamp(moment + day, self._zone) for day in (-86_400, 86_400))
        before, after = (each.utcoffset() or timedelta() for each in days)
        return abs(after - before)

    def after(self, moment: float) -> float | None:
        """A time that the clocks skip comes just as much later. One that they repeat comes once,
        unless the job runs at every hour."""
        now = datetime.fromtimestamp(moment, self._zone).replace(tzinfo=UTC, fold=0)
        found: list[float] = []
        stop = None
        for wall in self._on_the_wall(now - self._shift_near(moment)):
            if stop and wall > stop:
                break
            first, second = (wall.replace(tzinfo=self._zone, fold=f).timestamp() for f in (0, 1))
            instants = [first, second] if self._is_hourly and second > first else [first]
            found += [instant for instant in instants if instant > moment]
            if first > moment and stop is None:
                stop = wall + self._shift_near(first)
        return min(found, default=None)
