"""Time a verified export against running the cells that it kept in stock Jupyter.

python -m tests.benchmarks.export_time [REPEATS]

Both sides start a kernel and are timed inside this process. CPU time includes the kernels'.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from kernel_agent import export_notebook
from tests.export.sessions import record
from tests.scripted import ScriptedModel
from tests.support import ROOT

LOAD = "import pandas as pd\ndf = pd.read_csv('penguins.csv').dropna()\ndf.sample(3)"
MEAN = "print(df.groupby('species').body_mass_g.mean().round())"
FIT = "print(round(model.fit(df[['body_mass_g']], df.sex).score(df[['body_mass_g']], df.sex), 2))"
SESSIONS = {
    "plain Python": ["rows = open('penguins.csv').readlines()", "rows[:2]", "print(len(rows))"],
    "a table": [LOAD, "df.haed()", "assert not df.duplicated().any()", MEAN],
    "a chart and a file": [LOAD, "df.plot.scatter('year', 'body_mass_g');", "df.to_csv('a.csv')"],
    "SQL": [
        "import duckdb",
        "duckdb.sql(\"select species, count(*) from 'penguins.csv' group by 1\").df()",
    ],
    "error bars": [LOAD, "import seaborn as sns\nsns.barplot(df, x='species', y='body_mass_g');"],
    "a regression": [
        LOAD,
        "from sklearn.linear_model import LogisticRegression\nmodel = LogisticRegression()",
        FIT,
    ],
    "an unseeded tree": [
        LOAD,
        "from sklearn.tree import DecisionTreeClassifier\nmodel = DecisionTreeClassifier()",
        FIT,
    ],
}


def timed(action):
    """The result of a call, and its wall and CPU seconds."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    result = action()
    return result, (time.perf_counter() - wall, sum(os.times()[:4]) - cpu)


def measure(session, repeats):
    ours, stock = [], []
    for _ in range(repeats):
        result, seconds = timed(lambda: export_notebook(session, output="clean.ipynb"))
        ours.append(seconds)
        stock.append(timed(NotebookClient(nbformat.read("clean.ipynb", 4)).execute)[1])
    medians = ([statistics.median(kind) for kind in zip(*s, strict=True)] for s in (ours, stock))
    return result, *medians


def main(repeats=3):
    print(f"{'session':<20}{'verdict':<12}runs  export  kept cells  wall ratio  CPU ratio")
    with ScriptedModel() as model, tempfile.TemporaryDirectory() as top:
        for kind in ("CONFIG", "STATE"):
            os.environ[f"XDG_{kind}_HOME"] = os.path.join(top, kind.lower())
        for name, cells in SESSIONS.items():
            work = Path(tempfile.mkdtemp(dir=top))
            shutil.copy(ROOT / "notebooks/penguins.csv", work)
            with chdir(work):
                session = record(model, cells, base_url=model.url, model="scripted")
                result, (wall, cpu), (stock_wall, stock_cpu) = measure(session, repeats)
            print(
                f"{name:<20}{result.verdict:<12}{result.runs:>4}{wall:>7.1f}s{stock_wall:>11.1f}s"
                f"{wall / stock_wall:>12.2f}{cpu / stock_cpu:>11.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
