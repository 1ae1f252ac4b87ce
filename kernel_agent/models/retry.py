"""How long to wait before another attempt, if there is to be one."""

import random
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from kernel_agent.models.failures import Failure

_LONGEST_WAIT = 120.0
_LONGEST_BACKOFF = 30.0
_NUMBER = r"\d+(?:\.\d+)?"


def next_delay(failure: Failure, attempts: int, retries: int) -> float | None:
    """Seconds to wait after this many failed attempts, or None to give up."""
    if failure.unreached:
        retries = min(retries, 1)  # Most likely a wrong address, which waiting does not mend.
    if not failure.is_transient or attempts > retries:
        return None
    if failure.retry_after is not None:
        return failure.retry_after if failure.retry_after <= _LONGEST_WAIT else None
    first_delay = 2.0 if failure.status == 429 else 0.5
    backoff = min(first_delay * 2.0 ** min(attempts - 1, 10), _LONGEST_BACKOFF)
    return round(backoff * random.uniform(0.75, 1.0), 2)


def requested_delay(headers: Mapping[str, str], text: str) -> float | None:
    """The wait that a server asks for, in a header or else in its error's text."""
    if re.fullmatch(_NUMBER, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if re.fullmatch(_NUMBER, value := headers.get("retry-after", "")):
        return float(value)
    if (date := parsedate_tz(value)) and date[0] <= 9999:
        return max(0.0, mktime_tz(date) - time.time())
    if hint := re.search(rf"(?:retry|try again) in ({_NUMBER}) ?(ms|s)", text):
        return float(hint[1]) / (1000 if hint[2] == "ms" else 1)
    return None
