"""What 1,000 steps cost: the cached share of input, and the host's time per step.

python -m tests.benchmarks.long_session [cache|time]
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from kernel_agent import AsyncSession
from kernel_agent.events import ReplyFinished
from tests.scripted import ScriptedModel, run, say
from tests.scripted.provider import Provider

STEPS = 1000
SUMMARY = "The squares so far are in the variables, and the rest are still to do. " * 40


def step(number, words):
    return run(f"v{number} = {number} ** 2\nprint({number}, v{number}, 'word ' * {words})")


async def play(server, window, turns=1, listener=lambda event: None):
    with tempfile.TemporaryDirectory() as folder:
        options = {"base_url": server.url, "model": "scripted", "context_window": window}
        path = Path(folder, "long.ipynb")
        async with AsyncSession(path, cwd=folder, max_steps=2 * STEPS, **options) as session:
            session.subscribe(listener)
            for _ in range(turns):
                result = await session.ask("Go on with the squares.")
                assert result.exit_reason == "answered"


def cache(cases=((16_000, 1), (128_000, 1), (128_000, 100))):
    print("window   turns  summaries  judges  overflows  cached: all  summary and judge")
    for window, turns in cases:
        each = STEPS // turns
        script = iter(
            reply
            for turn in range(turns)
            for reply in (*(step(turn * each + n, 80) for n in range(each)), say("Done."))
        )
        with ScriptedModel(validate=False) as server:
            provider = Provider(server, window, lambda _, script=script: next(script), SUMMARY)
            asyncio.run(play(server, window, turns))
        print(
            f"{window:7,} {turns:6} {len(provider.usage['summary']):10} "
            f"{len(provider.usage['judge']):7} {provider.overflows:10} "
            f"{provider.cached_share():12.1%} {provider.cached_share('summary', 'judge'):18.1%}"
        )


def step_time():
    marks = []

    def mark(event):
        # The session has this thread to itself. The scripted server runs in others.
        if isinstance(event, ReplyFinished):
            marks.append((time.thread_time(), time.perf_counter()))
            server.requests.clear()
            server.all_requests.clear()

    steps = [step(number, 4) for number in range(STEPS + 21)]
    with ScriptedModel(*steps, say("Done."), validate=False) as server:
        asyncio.run(play(server, 10_000_000, listener=mark))
    print("ms per step, median of 40   step 25  step 1,000  ratio")
    for clock, name in enumerate(("the host's CPU", "the wall clock")):
        early, late = (
            1000
            * statistics.median(
                marks[n + 1][clock] - marks[n][clock] for n in range(at - 20, at + 20)
            )
            for at in (25, STEPS)
        )
        print(f"{name:26} {early:8.2f} {late:11.2f} {late / early:6.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(XDG_CONFIG_HOME=home, XDG_STATE_HOME=home, XDG_DATA_HOME=home)
        for name in sys.argv[1:] or ("cache", "time"):
            {"cache": cache, "time": step_time}[name]()
