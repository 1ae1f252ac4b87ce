"""What a real provider adds to a scripted model: a window, a prefix cache and a token count."""

import json
from collections import defaultdict
from dataclasses import replace

from tests.scripted.steps import Answer, fail, say

_BYTES_PER_TOKEN = 4
_SMALLEST_CACHED = 1024


def verdict(calls="60_plus", dependency="low"):
    return say(json.dumps({"remaining_calls_bucket": calls, "history_dependency": dependency}))


class Provider:
    """Answers through `server`. A token is four bytes of the request's body.

    What a request shares with the last one, or with the last turn's, is cached from 1,024 tokens
    on. The cache never expires. With `writes`, all other input is billed as written to it.
    """

    def __init__(self, server, window, turn, summary="The work so far.", judge=None, writes=False):
        self.window, self._writes = window, writes
        self.overflows = 0
        self.usage = defaultdict(list)
        """For each purpose, the input and cached tokens of each request."""
        self._recent = {}
        summary = say(summary) if isinstance(summary, str) else summary
        for purpose, step in (("turn", turn), ("summary", summary), ("judge", judge or verdict())):
            server.on(purpose, lambda request, step=step: self._answer(request, step))

    def cached_share(self, *purposes):
        rows = [row for purpose in purposes or list(self.usage) for row in self.usage[purpose]]
        return sum(cached for _, cached in rows) / sum(tokens for tokens, _ in rows)

    def _answer(self, request, step):
        tokens = len(request.raw) // _BYTES_PER_TOKEN
        if tokens > self.window:
            self.overflows += 1
            said = f"This model's maximum context length is {self.window} tokens."
            return fail(400, f"{said} However, your messages resulted in {tokens} tokens.")
        shared = max((_shared(request.raw, old) for old in self._recent.values()), default=0)
        cached = shared // _BYTES_PER_TOKEN if shared >= _SMALLEST_CACHED * _BYTES_PER_TOKEN else 0
        self._recent[request.purpose == "turn"] = request.raw
        self.usage[request.purpose].append((tokens, cached))
        while callable(step):
            step = step(request)
        if not isinstance(step, Answer):
            return step
        written = tokens - cached if self._writes else 0
        return replace(step, usage={"cached_tokens": cached, "cache_write_tokens": written})


def _shared(one, other):
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low
