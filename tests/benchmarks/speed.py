"""Speed beside a bare kernel and the peers: python -m tests.benchmarks.speed [PART ...]"""

import argparse
import os
import statistics
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.contest import median, rounds
from tests.benchmarks.peers import CONTENDERS
from tests.scripted import run

OURS = CONTENDERS["kernel-agent"]
STEPS = [f"x = {n} * 7\nprint(x)" for n in range(51)]
LOAD = "import pandas as pd\ndf = pd.read_csv('sales.csv')\n"
QUESTIONS = [
    "df.shape",
    "df.price.mean()",
    "df.groupby('region').units.sum()",
    "(df.price > 90).sum()",
    "df.price.corr(df.cost)",
    "df.isna().sum()",
    "df.price.median()",
    "df.nlargest(3, 'cost')",
    "(df.price * df.units).sum()",
    "'regions', df.region.nunique()",
]
# Noise, so that each picture is new and takes about 50 kB.
PLOT = """\
import matplotlib.pyplot as plt, numpy as np
plt.figure(figsize=(2, 2)).figimage(np.random.default_rng({seed}).random((120, 120)))
plt.plot()
plt.show()"""


def table(title, results, figure, scale=1):
    ours = median(results["kernel-agent"], figure)
    print(f"\n{title:<40}{'median':>10}{'ours / it':>11}")
    for name, timings in results.items():
        theirs = median(timings, figure)
        print(f"  {name:<38}{theirs * scale:>10,.2f}{ours / theirs:>11.2f}", flush=True)


def steps(contenders, count, _):
    results = rounds(contenders, count, lambda one: one.measure(STEPS, expect="350"))
    table("Launch to first result, s", results, "launch")
    table("Step, ms", results, "step", 1000)
    table("First request, bytes", results, "first_request")
    table("Host memory, MB", results, "memory", 1e-6)


def csv(contenders, count, folder):
    random, rows = np.random.default_rng(0), 100_000
    columns = {"region": random.choice(["north", "south", "east", "west"], rows)}
    columns |= {"units": random.integers(1, 50, rows)}
    columns |= {name: random.random(rows) * 100 for name in ("price", "cost", "tax", "weight")}
    head, _, body = pd.DataFrame(columns).to_csv(index=False).partition("\n")
    (folder / "sales.csv").write_text(f"{head}\n{body * round(500e6 / len(body))}")

    def ask(one):
        cells = [
            (LOAD if not number or not one.keeps_variables else "") + f"print({question})"
            for number, question in enumerate(QUESTIONS)
        ]
        return one.measure(cells, cwd=folder, expect="regions 4")

    chosen = {name: one for name, one in contenders.items() if name != "floor, tuned"}
    results = rounds(chosen, max(1, count // 3), ask, warm_up=False)
    table("Ten questions on a 500 MB CSV, s", results, "total")


def length(contenders, count, folder):
    """Our step at 1,000 beside step 25, and opening a session beside one a tenth its size."""
    cells = [f"x{n} = {n} * 7\nprint(x{n})" for n in range(1021)]
    plots = [PLOT.format(seed=n) for n in range(200)]
    wide, narrow = (["--context-window", size] for size in ("10000000", "32000"))
    print(f"\n{'Our step, ms':<40}{'at 25':>10}{'at 1,000':>11}{'ratio':>8}")
    for label, script, options in (
        ("with no compaction", cells, wide),
        ("with 200 plots in earlier epochs", [*cells[:50], *plots, *cells[250:]], narrow),
    ):
        timing = OURS.measure(script, expect="7140", options=options)
        assert timing.images == 0
        early, late = (1000 * statistics.median(timing.steps[n - 20 : n + 20]) for n in (25, 1000))
        print(f"  {label:<38}{early:>10.2f}{late:>11.2f}{late / early:>8.2f}", flush=True)

    seconds = []
    for size in (500, 5000):
        options = ["--session", str(folder / f"{size}.ipynb"), "--max-steps", "20000"]
        script = [f"x = {n} * 7\nprint(x)" for n in range(size)]
        batches = [script[n : n + 50] for n in range(0, size, 50)]
        OURS.measure(batches, options=options + wide, cwd=folder, step=lambda part: run(*part))
        timings = [OURS.measure(STEPS[:1], options=options + wide, cwd=folder) for _ in range(3)]
        seconds.append((size, median(timings, "launch")))
    print(f"\n{'Open a session and run a cell, s':<40}{'smaller':>10}{'larger':>11}{'ratio':>8}")
    for (few, quick), (many, slow) in pairwise(seconds):
        label = f"{few:,} and {many:,} cells"
        print(f"  {label:<38}{quick:>10.2f}{slow:>11.2f}{slow / quick:>8.2f}")


PARTS = {"steps": steps, "csv": csv, "length": length}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--python", default="3.12", help="for all the contenders' environments")
    parser.add_argument("--no-peers", action="store_true", help="only the floor and kernel-agent")
    args = parser.parse_args()
    chosen = dict(list(CONTENDERS.items())[: 3 if args.no_peers else None])
    os.environ.pop("VIRTUAL_ENV", None)  # Each kernel runs in its contender's environment.
    for contender in chosen.values():
        contender.install(args.python)
    for part in args.parts or PARTS:
        os.sync()  # Installs, and the part before, would slow the disk.
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](chosen, args.rounds, Path(scratch))
