"""Whether compacting now would pay. docs/sessions/long-sessions.md states the formula."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from kernel_agent.context.rates import Rates

# The calls assumed for each forecast. Each is below its bucket's middle, because assuming too few
# only misses a saving, while assuming too many makes a loss.
CALLS = {"0_10": 3, "10_30": 15, "30_60": 40, "60_plus": 70}
# The share of what a summary replaces that is read again, if nothing is kept word for word.
_NEEDED_AGAIN = {"low": 0.05, "medium": 0.25, "high": 0.6}
_RECENT = 4_000
"""Keeping this many tokens halves that share."""
_CROWDING = 0.5
"""How much a token's harm to the model's attention adds to its price, in a full window."""


@dataclass(frozen=True)
class Verdict:
    """The model's forecast: how many calls remain, and how much they need the history."""

    remaining_calls_bucket: str
    history_dependency: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The last JSON object in the text that is a verdict."""
        for found in reversed(re.findall(r"\{[^{}]*\}", text)):
            with suppress(ValueError, KeyError, RecursionError):
                answer = json.loads(found)
                bucket = str(answer["remaining_calls_bucket"]).strip().lower()
                dependency = str(answer["history_dependency"]).strip().lower()
                if bucket in CALLS and dependency in (*_NEEDED_AGAIN, "exact"):
                    return cls(bucket, dependency)
        return None


VERDICTS = tuple(Verdict(bucket, dependency) for bucket in CALLS for dependency in _NEEDED_AGAIN)
"""Every verdict that allows some of the history to be replaced."""


@dataclass(frozen=True)
class Cut:
    """One way to split the history. The sizes are in tokens."""

    keep_from: int
    """The first block that stays."""
    replaced: float
    kept: float


@dataclass(frozen=True)
class CostForecast:
    """Everything that the decision to compact depends on, except the verdict."""

    cuts: Sequence[Cut]
    context: float
    window: float
    summary: float
    """Tokens in the new epoch's opening."""
    summary_call: float
    rates: Rates
    margin: float

    def gain(self, cut: Cut, verdict: Verdict) -> float:
        """Return the expected saving of a cut, less what compacting costs."""
        calls = CALLS[verdict.remaining_calls_bucket]
        cached, fresh = self.rates.cached, self.rates.fresh
        crowding = 1 + _CROWDING * self.context / self.window
        saved = (cut.replaced - self.summary) * calls * cached * crowding
        lost_cache = (self.summary + cut.kept) * (fresh - cached)
        share = _NEEDED_AGAIN[verdict.history_dependency] * _RECENT / (_RECENT + cut.kept)
        read_again = share * cut.replaced * (fresh + calls * cached)
        return saved - lost_cache - read_again - self.summary_call

    def best(self, verdict: Verdict, *, yet_to_pay: float = 0) -> Cut | None:
        """The cut with the greatest gain, if that passes the margin."""
        if verdict.history_dependency == "exact" or not self.cuts:
            return None
        cut = max(self.cuts, key=lambda cut: self.gain(cut, verdict))
        keeping = self.context * CALLS[verdict.remaining_calls_bucket] * self.rates.cached
        return cut if self.gain(cut, verdict) - yet_to_pay > self.margin * keeping else None

    def is_worth_judging(self) -> bool:
        """Whether any verdict would lead to a compaction that also pays for the judge."""
        judge = self.rates.aside(self.context, answer=50)
        return any(self.best(verdict, yet_to_pay=judge) for verdict in VERDICTS)
