"""What watching, undo and checkpoints cost, beside a bare kernel.

python -m tests.benchmarks.effects [ROW ...] [--scale N] [--rounds N] [--reply-seconds S]

By default the model answers at once, so no work hides behind its reply. Each figure is a median
of rounds.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import httpx
import psutil

from kernel_agent import Session
from tests.benchmarks import floor
from tests.benchmarks.contest import CONTENDERS, measure
from tests.scripted import ScriptedModel, run, say
from tests.support import ROOT

RECORD = "{'id': n, 'name': f'user {n}', 'score': n / 7}"
DATA = {  # The usual size, and the code that loads, edits and reads it.
    "array": (62_500_000, "import numpy as np\na = np.ones(SIZE)", "a[0] = STEP", "a[STEP]"),
    "dict": (2_000_000, "d = {n: n * 2 for n in range(SIZE)}", "d[0] = STEP", "d[STEP]"),
    "records": (400_000, f"r = [{RECORD} for n in range(SIZE)]", "r[0]['id'] = STEP", "r[STEP]"),
}
SAVED = {  # The usual size, and the code that makes it.
    "one-item lists": (3000, "globals().update({f'v{n}': [n] for n in range(SIZE)})"),
    "tiny frames": (
        1000,
        "import pandas as pd\n"
        "globals().update({f'v{n}': pd.DataFrame({'a': [n]}) for n in range(SIZE)})",
    ),
    "bytes in an array": (
        90_000_000,
        "import numpy as np\na = np.random.default_rng(0).random(SIZE // 8)",
    ),
}
options = argparse.Namespace(scale=1, rounds=3, reply_seconds=0)


class Contender:
    """A kernel that takes turns from a scripted model, which is also the clock."""

    def __init__(self, model, work):
        self.model = model
        self.start(work)
        self.turn("import os\nprint(os.getpid())")
        self.kernel = psutil.Process(int(model.requests[-1].last.split()[0]))
        self.settle()

    def turn(self, *cells):
        """Seconds from the prompt to the first cell's result, and from each result to the next."""

        def first_reply(request):
            time.sleep(options.reply_seconds)
            return run(cells[0])

        self.model.script(first_reply, *map(run, cells[1:]), say("Done."))
        started = time.perf_counter() + options.reply_seconds
        self.ask()
        results = self.model.requests[-len(cells) :]
        self.until_asked = self.model.requests[-len(cells) - 1].time - started
        assert not any("Error" in result.last for result in results), results[-1].last
        return [b - a for a, b in pairwise([started, *(result.time for result in results)])]

    def processes(self):
        """The kernel, its frozen copies, and the processes that save a checkpoint."""
        return [self.kernel]

    def pss(self):
        total = 0
        for process in self.processes():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total

    def peak_rss(self):
        status = Path(f"/proc/{self.kernel.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def settle(self):
        """Wait until the work in the background is done. Returns the highest PSS meanwhile."""
        return self.pss()


class Bare(Contender):
    def start(self, work):
        os.chdir(work)
        self.manager, self.client = floor.start_kernel(tuned=False, stderr=subprocess.DEVNULL)
        self.http, self.messages = httpx.Client(timeout=600), []

    def ask(self):
        floor.take_turn(self.client, self.http, self.model.url, self.messages)

    def close(self):
        self.client.stop_channels()
        self.manager.request_shutdown()
        # The manager would look only every 0.1 s. A stock kernel sometimes hangs as it ends.
        process = self.manager.provisioner.process
        watchdog = threading.Timer(10, process.kill)
        watchdog.start()
        process.wait()
        watchdog.cancel()
        self.manager.cleanup_resources()
        self.http.close()


class Ours(Contender):
    def start(self, work):
        os.chdir(work)
        self.session = Session("s.ipynb", base_url=self.model.url, model="scripted", mode="auto")

    def ask(self):
        self.session.ask("Go.")

    def close(self):
        self.session.close()

    def processes(self):
        # The supervisor adopts the copies.
        return [*self.kernel.parent().children(recursive=True), *writers()]

    def settle(self):
        peak, quiet_since = 0, time.perf_counter()
        while time.perf_counter() - quiet_since < 0.3:
            peak = max(peak, self.pss())
            if writers():
                quiet_since = time.perf_counter()
            time.sleep(0.05)
        return peak


def writers():
    """The processes that are storing a checkpoint."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "checkpoints.writer" in " ".join(child.cmdline()):
                found.append(child)
    return found


@contextmanager
def scratch():
    """An empty working folder, with an empty cache."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for kind in ("CACHE", "CONFIG", "STATE"):
            os.environ[f"XDG_{kind}_HOME"] = f"{folder}/{kind}"
        (work := Path(folder, "work")).mkdir()
        try:
            yield work
        finally:
            os.chdir(Path(folder).parent)
            while writers():
                time.sleep(0.05)


def compare(trial, prepare=None):
    """The medians of the figures that `trial` returns, for a bare kernel and for ours."""
    found = {Bare: [], Ours: []}
    for _ in range(options.rounds):
        for kind, figures in found.items():
            with scratch() as work, ScriptedModel(validate=False) as model:
                if prepare:
                    prepare(work)
                contender = kind(model, work)
                try:
                    figures.append(trial(contender))
                finally:
                    started = time.perf_counter()
                    contender.close()
                figures[-1]["exit"] = time.perf_counter() - started
    return [
        {name: statistics.median(one[name] for one in figures) for name in figures[0]}
        for figures in found.values()
    ]


def show(label, bare, ours, target="", unit="ms", against=None):
    factor, ratio = 1000 if unit == "ms" else 1e-6, ours / (against or bare)
    figures = f"{bare * factor:>10.1f}{ours * factor:>10.1f} {unit}{ratio:>8.2f}"
    verdict = "  missed" if target and ratio > float(target) else ""
    print(f"{label:<56}{figures}{target:>8}{verdict}", flush=True)


def sized(size, code):
    return code.replace("SIZE", str(round(size * options.scale)))


def steps(code, count=9):
    return [code.replace("STEP", str(step + 2)) for step in range(count)]


def data_row(name):
    size, load, edit, read = DATA[name]

    def trial(contender):
        contender.turn(sized(size, load))
        saving = contender.settle()
        edits = contender.turn(*steps(edit))
        saving = max(saving, contender.settle())
        reads = contender.turn(*steps(read))
        saving = max(saving, contender.settle())
        return {
            "edit": statistics.median(edits[1:]),
            "read": statistics.median(reads[1:]),
            "first edit": edits[0],
            "first read": reads[0],
            "peak": contender.peak_rss(),
            "pss": contender.pss(),
            "saving": saving,
        }

    bare, ours = compare(trial)
    print(f"{name}, {size * options.scale:,.0f} items")
    for label, figure, target, unit in (
        ("a small edit", "edit", "2", "ms"),
        ("a small read", "read", "2", "ms"),
        ("from a prompt to its first edit", "first edit", "2", "ms"),
        ("from a prompt to its first read", "first read", "2", "ms"),
        ("peak memory of the kernel alone", "peak", "1.3", "MB"),
        ("PSS with its frozen copies, between turns", "pss", "", "MB"),
        ("PSS with its frozen copies, peak during a save", "saving", "", "MB"),
    ):
        show(f"  {label}", bare[figure], ours[figure], target, unit)


def reload_row():
    """Undo keeps what a turn deletes, so here the copies hold memory of their own."""
    load = sized(*DATA["array"][:2])

    def trial(contender):
        contender.turn(load)
        pss = 0
        for _ in range(2):
            contender.turn("del a", load)
            pss = max(pss, contender.settle())
        return {"peak": contender.peak_rss(), "pss": pss}

    bare, ours = compare(trial)
    print("Deleting the array and loading it again, in two turns")
    show("  peak memory of the kernel alone", bare["peak"], ours["peak"], "1.3", "MB")
    show("  PSS with its frozen copies, after a turn", bare["pss"], ours["pss"], "", "MB")


def variables_row():
    def trial(contender):
        empty = contender.turn(*steps("x = STEP * 7\nprint(x)", 31))
        contender.turn(sized(*SAVED["one-item lists"]))
        contender.settle()
        many = contender.turn(*steps("x = STEP * 7\nprint(x)", 31))
        return {"empty": statistics.median(empty), "many": statistics.median(many)}

    bare, ours = compare(trial)
    show("A step", bare["empty"], ours["empty"])
    show(f"A step with {3000 * options.scale:,.0f} variables", bare["many"], ours["many"], "1.5")


def waits_row():
    """The time that data, loaded just before, adds to the next prompt and to the exit."""

    def prompt(contender):
        result = contender.turn("1")[0]
        return {"the model is asked": contender.until_asked, "its first result": result}

    def at_rest(contender):
        figures = prompt(contender)
        contender.settle()
        return figures

    rest = compare(at_rest)
    print("Wait right after a load, beyond that at rest with no data. The ratio is to the load.")
    for name, (size, code, *_) in DATA.items():
        load = sized(size, code)
        prompted = compare(lambda c, load=load: {"load": c.turn(load)[0], **prompt(c)})
        closed = compare(lambda c, load=load: {"load": c.turn(load)[0]})
        trials = {"the model is asked": prompted, "its first result": prompted, "exit": closed}
        for figure, loaded in trials.items():
            bare, ours = (a[figure] - b[figure] for a, b in zip(loaded, rest, strict=True))
            seconds = loaded[0]["load"]
            label = f"  {name}, loaded in {seconds * 1000:,.0f} ms: {figure}"
            show(label, bare, ours, "0.1", against=seconds)
        show("    the whole exit, against the bare kernel's", *(each["exit"] for each in closed))


def checkpoints_row():
    print("A save, in the background")
    for name, (size, code) in SAVED.items():
        with scratch() as work, ScriptedModel(validate=False) as model:
            ours = Ours(model, work)
            ours.turn(sized(size, code))
            started = time.perf_counter()
            ours.close()
            while writers():
                time.sleep(0.01)
            label = f"  {size * options.scale:,.0f} {name}"
            print(f"{label:<66}{(time.perf_counter() - started) * 1000:>10.1f} ms", flush=True)


def folder_row():
    count = round(50_000 * options.scale)
    times = {(name, files): [] for name in CONTENDERS for files in (0, count)}
    with scratch() as crowded:
        for number in range(count):
            parent = crowded / f"part-{number // 100}"
            parent.mkdir(exist_ok=True)
            (parent / f"{number}.txt").write_text(f"{number:>999}\n")
        for _ in range(options.rounds):
            for (name, files), found in times.items():
                with scratch() as empty:
                    cwd = crowded if files else empty
                    found.append(measure(CONTENDERS[name], ["1", "2"], cwd=cwd).launch)
    bare_empty, bare, empty, ours = map(statistics.median, times.values())
    show("First result in an empty folder", bare_empty, empty)
    show(f"First result among {count:,} files", bare, ours)
    show("  ours in an empty folder, and ours there", empty, ours, "1.5")


def write_row():
    code = (
        "import os\nos.mkdir('out')\nfor n in range(SIZE):\n"
        "    with open(f'out/{n}.txt', 'w') as file: file.write(str(n))"
    )

    def trial(contender):
        times = contender.turn(sized(5000, code), "1")
        return {"result": times[0], "next": sum(times)}

    bare, ours = compare(trial)
    show(f"Writing {5000 * options.scale:,.0f} files", bare["result"], ours["result"], "2")
    show("  with one more step, which waits for their record", bare["next"], ours["next"])


def append_row():
    megabytes = round(99 * options.scale)

    def prepare(work):
        with open(work / "large.bin", "wb") as file:
            file.writelines(os.urandom(1_000_000) for _ in range(megabytes))

    def trial(contender):
        times = contender.turn("1", *["with open('large.bin', 'ab') as f: f.write(b'x')"] * 4)
        return {"first": times[1], "later": statistics.median(times[2:])}

    bare, ours = compare(trial, prepare)
    show(f"Appending a byte to a file of {megabytes} MB", bare["first"], ours["first"], "3")
    show("  again", bare["later"], ours["later"], "3")


ROWS = {
    **{name: lambda name=name: data_row(name) for name in DATA},
    "reload": reload_row,
    "variables": variables_row,
    "waits": waits_row,
    "checkpoints": checkpoints_row,
    "folder": folder_row,
    "write": write_row,
    "append": append_row,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--scale", type=float, help="times the usual size (default: 1, then 10)")
    parser.add_argument("--rounds", type=int, help="default: 3, and 1 above the usual size")
    parser.add_argument(
        "--reply-seconds",
        type=float,
        default=0,
        help="an uncounted wait before a turn's first reply",
    )
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"There is no row {', '.join(unknown)}. Choose from: {', '.join(ROWS)}.")
    compileall.compile_dir(ROOT / "kernel_agent", quiet=1)  # As an installer would.
    for scale in [given.scale] if given.scale else [1, 10]:
        rounds = given.rounds or (3 if scale <= 1 else 1)
        options = argparse.Namespace(scale=scale, rounds=rounds, reply_seconds=given.reply_seconds)
        began, title = time.perf_counter(), f"{scale:g} times the usual size"
        print(f"{title:<56}{'bare':>10}{'ours':>10}{'ratio':>11}{'target':>8}")
        for row in given.rows or ROWS:
            ROWS[row]()
        print(f"{options.rounds} round(s) in {time.perf_counter() - began:.0f} s\n")
