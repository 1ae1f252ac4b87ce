"""What effects and undo cost: python -m tests.benchmarks.effects [ROUNDS]"""

import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.contest import CONTENDERS, measure, median, rounds

BARE, OURS = CONTENDERS["bare kernel"], CONTENDERS["kernel-agent"]
STEPS = [f"x = {n} * 7\nprint(x)" for n in range(51)]
FRAME = (
    "import numpy as np, pandas as pd\n"
    "df = pd.DataFrame(np.random.default_rng(0).random(({rows}, 10)), columns=list('abcdefghij'))"
)
QUESTIONS = [
    *("df.shape", "df.head()", "df.a.mean()", "df.b.max()", "(df.c > 0.5).sum()"),
    *("df.d.std()", "df.isna().sum()", "df.e.corr(df.f)", "df.g.nlargest(3)", "df.mean()"),
]
CHANGES = [f"df['n{n}'] = df.a * {n}\ndf.head(100).to_csv('out.csv')" for n in range(21)]


def compare(count, cells, **options):
    contenders = {"bare": BARE, "ours": OURS}
    return rounds(contenders, count, lambda command: measure(command, cells, **options))


def row(label, results, figure="step"):
    bare, ours = (median(results[name], figure) for name in ("bare", "ours"))
    print(f"{label:<44}{bare * 1000:>10.1f}{ours * 1000:>10.1f}{ours / bare:>8.2f}", flush=True)
    return ours


def fill(folder, files):
    for number in range(files):
        parent = folder / f"part-{number // 100}"
        parent.mkdir(parents=True, exist_ok=True)
        (parent / f"{number}.txt").write_text(f"{number:>999}\n")


def main(count, scratch):
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    print(f"{'':<44}{'bare, ms':>10}{'ours, ms':>10}{'ratio':>8}")
    empty = compare(count, STEPS, expect="350")
    step = row("Step", empty)
    frame = row("  with a 1 GB frame", compare(count, [FRAME.format(rows=12_500_000), *STEPS]))

    fill(crowded := scratch / "crowded", 50_000)
    first = measure(OURS, STEPS[:2], cwd=crowded).launch
    many = compare(count, STEPS, cwd=crowded, expect="350")
    files = row("  with 50,000 files of 1 kB", many)

    row(
        "Add a column to 100,000 rows, write a file",
        compare(count, [FRAME.format(rows=100_000), *CHANGES]),
    )
    asked = compare(count, [FRAME.format(rows=6_250_000), *QUESTIONS])
    for timing in (*asked["bare"], *asked["ours"]):
        timing.asking = sum(timing.steps)
    row("Ten read-only questions on 500 MB", asked, "asking")

    launch = row("Launch to first result", empty, "launch")
    later = row("  with 50,000 files, copied earlier", many, "launch")
    print(
        f"\nOur step grows {frame / step:.2f}x with the frame, {files / step:.2f}x with the files."
    )
    print(
        f"The baseline of 50,000 files costs {first - launch:.2f} s at first, and "
        f"{later - launch:.2f} s in later sessions, when the model answers at once."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 5, Path(folder))
