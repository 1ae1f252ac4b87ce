"""Read times and lengths of time, and work out when a job is next due."""

import math
import re
from datetime import datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from kernel_agent.plugins.scheduler.cron import Cron

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(
    r"\s*(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)"
)
_MAX_SECONDS = 3650 * 86_400


def find_zone(name: str | None) -> ZoneInfo:
    """The time zone of this name, or this machine's if the name is None."""
    try:
        if name is None:
            from tzlocal import get_localzone_name

            return ZoneInfo(get_localzone_name() or "")
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        fault = f"There is no time zone `{name}`" if name else "This machine's zone has no name"
        raise ValueError(f"{fault}. Give a timezone such as Europe/Berlin or UTC.") from None


def seconds(length: str) -> float:
    """Parse a length of time, such as `1h30m`. A plain number means seconds."""
    text = length.strip().lower()
    if text[-1:].isdecimal() and not re.search("[a-z]", text):
        text += "s"
    total = sum(float(count) * _UNITS[unit[0]] for count, unit in _PART.findall(text))
    if _PART.sub("", text) or not 1 <= total <= _MAX_SECONDS:
        raise ValueError(
            f"`{length}` is no length of time from a second to ten years. Write 90s, 1h30m or 2d."
        )
    return total


def parse_time(text: str, zone: ZoneInfo, now: float) -> float:
    """Parse a future time: a date and time, the next such time of day, or `in 2h`."""
    if (text := text.strip()).startswith(("in ", "+")):
        return now + seconds(text.removeprefix("in ").removeprefix("+"))
    try:
        if re.fullmatch(r"\d?\d:\d\d", text):
            today = datetime.fromtimestamp(now, zone).date()
            when = datetime.combine(today, time.fromisoformat(text.zfill(5)), zone)
            if when.timestamp() <= now:
                when += timedelta(days=1)
        else:
            when = datetime.fromisoformat(text)
        moment = when.replace(tzinfo=when.tzinfo or zone).timestamp()
        formatted = format_time(moment, zone.key)
    except (ValueError, OverflowError):
        raise ValueError(f"`{text}` is no time. Write 2031-05-04T09:00, 17:30 or in 2h.") from None
    if moment <= now:
        raise ValueError(f"{formatted} is in the past. Give a later time.")
    return moment


def format_time(moment: float, zone: str) -> str:
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).strftime("%Y-%m-%d %H:%M:%S %Z")


@lru_cache(maxsize=1024)
def next_by_cron(expression: str, zone: str, after: float) -> float | None:
    return Cron(expression, ZoneInfo(zone)).after(after)


def next_by_interval(length: str, start: float, after: float) -> float:
    """The next whole number of intervals from `start`, in elapsed time whatever the clocks do."""
    every = seconds(length)
    # The extra millisecond keeps a rounding error from giving `after` itself again.
    count = math.ceil((after + 0.001 - start) / every)
    return start + max(count, 1) * every
