"""kill -9 the host at seeded random moments: python -m tests.benchmarks.crashes [TIMES]"""

import collections
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.scripted import ScriptedModel, run, say
from tests.support import cells, cli, environment, ours, start_cli, wait_for

CELLS = 30


def _cell(number, chance):
    """Leaves a trace as soon as it starts. Some spawn a child, and some make the notebook large."""
    extra = chance.choice(
        ["", "", "", "print('x' * 300_000)", "subprocess.Popen(['sleep', '600'], process_group=0);"]
    )
    return f"import subprocess\nwith open('trace', 'a') as f: f.write('{number} ')\n{extra}"


def _survivors(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("CRASH_RUN") == str(folder):
                found.append(process)
    return found


def crash_and_resume(folder, seed):
    """Returns the state in which the kill found the last cell."""
    chance = random.Random(seed)
    codes = [_cell(number, chance) for number in range(CELLS)]
    after, delay = chance.randrange(-4, CELLS), chance.random()
    trace, notebook = folder / "trace", folder / "s.ipynb"
    with ScriptedModel(*map(run, codes), say("Done.")) as first, ScriptedModel() as second:
        env = environment(CRASH_RUN=str(folder), XDG_STATE_HOME=str(folder / ".state"))
        options = {"cwd": folder, "env": env}
        ask = ["ask", "Go.", "--session", notebook, "--model", "scripted", "--mode", "auto"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        host = start_cli(*ask, "--base-url", first.url, **options, **quiet)
        while len(first.requests) <= after and host.poll() is None:
            time.sleep(0.0005)
        time.sleep(delay * (0.6 if after < 0 else 0.012))  # During start-up, or within a step.
        host.kill()
        host.wait()
        wait_for(lambda: not _survivors(folder), 20)
        if notebook.exists():
            cells(notebook)  # It is valid as the crash left it.

        second.script(run("6 * 7"), say("Resumed."))
        resumed = cli(*ask, "--base-url", second.url, **options)
        assert resumed.stdout == "Resumed.\n", resumed.stderr
        assert second.requests[-1].last.startswith("42")

    started = list(map(int, trace.read_text().split())) if trace.exists() else []
    stored = cells(notebook)[:-1]
    assert started == list(range(len(started))), "a cell ran twice"
    assert [cell.source for cell in stored] == codes[: len(stored)]
    assert len(stored) >= len(started), "a started cell was lost"
    statuses = [ours(cell)["status"] for cell in stored]
    assert "skipped" not in statuses[: len(started)]
    assert set(statuses[:-1]) <= {"ok"}
    assert not list(folder.glob(".s.ipynb.*"))
    return statuses[-1] if statuses else "no cell yet"


def main(times):
    found = collections.Counter()
    for seed in range(times):
        with tempfile.TemporaryDirectory() as folder:
            found[crash_and_resume(Path(folder), seed)] += 1
    print(f"{times} kills, nothing lost, repeated or left running. The last cell: {dict(found)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
