"""Run contenders as processes against one instant scripted model, which is also the clock."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from tests.scripted import ScriptedModel, run, say
from tests.support import BIN, ROOT

FLOOR = Path(__file__).with_name("floor.py")


def ask(url):
    return ["ask", "Go.", "--max-steps", "5000", "--base-url", url, "--model", "scripted"]


CONTENDERS = {
    "bare kernel": lambda url: [sys.executable, FLOOR, url],
    "kernel-agent": lambda url: [BIN / "kernel-agent", *ask(url)],
}


@dataclass
class Timing:
    launch: float
    """Seconds from starting the process until the model has the first cell's result."""
    steps: list[float]
    """Seconds from each later result to the next."""
    first_request: int
    memory: int
    """Resident bytes of the host process after the last cell."""
    images: int
    """In the last request."""

    @property
    def step(self):
        return statistics.median(self.steps)

    @property
    def total(self):
        return self.launch + sum(self.steps)


def measure(command, cells, *, cwd=None, expect=None, step=run, finish=None):
    """One run of `cells`. `expect` must be in the last result, or the run does not count."""
    compileall.compile_dir(ROOT / "kernel_agent", quiet=1)  # As an installer would.
    memory = []

    def answer(request):
        memory.append(psutil.Process(process.pid).memory_info().rss)
        return finish or say("Done.")

    with (
        tempfile.TemporaryDirectory() as scratch,
        ScriptedModel(*map(step, cells), answer, validate=False) as server,
    ):
        work = Path(scratch, "work")
        work.mkdir()
        ours = {f"XDG_{kind}_HOME": f"{scratch}/{kind}" for kind in ("CONFIG", "STATE")}
        server.on("summary", say("The work so far is in the variables."))
        started = time.perf_counter()
        with open(Path(scratch, "output"), "w+") as output:
            process = subprocess.Popen(
                command(server.url),
                cwd=cwd or work,
                env=os.environ | ours,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            process.wait()
            output.seek(0)
            assert process.returncode == 0, output.read()[-3000:]
        requests = server.requests[: len(cells) + 1]
        assert len(requests) == len(cells) + 1
        assert expect is None or expect in requests[-1].last, requests[-1].last
        times = [request.time for request in requests[1:]]
        steps = [after - before for before, after in pairwise(times)]
        return Timing(
            times[0] - started, steps, len(requests[0].raw), memory[0], requests[-1].images
        )


def rounds(contenders, count, one, *, warm_up=True):
    """Interleaved rounds of `one(command)`, after one that only warms the caches."""
    results = {name: [] for name in contenders}
    for _ in range(count + warm_up):
        for name, command in contenders.items():
            results[name].append(one(command))
    return {name: timings[warm_up:] for name, timings in results.items()}


def median(timings, measure):
    return statistics.median(getattr(timing, measure) for timing in timings)
