"""Cut real notebooks into sessions, export them, and judge each verdict with stock Jupyter.

python -m tests.benchmarks.real_notebooks FOLDER [NAME ...] [--part PART] [--keep DIR] [--time]

real_notebooks.tsv lists the notebooks, each with its GitHub repository and commit. For each row,
FOLDER/NAME holds the notebook and the data files (separated by `|`) at their paths in the
repository. The notebooks are run as they are, so read them first.

tests/export/judge/notebooks.py has the rule. Stock runs don't depend on our code, and are cached in
FOLDER/.stock.
"""

import argparse
import csv
import hashlib
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from functools import partial
from pathlib import Path

from tests.export.judge import cutting, notebooks, stock


def cached(path, compute):
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def record_and_export(turns):
    """Play the turns through the scripted model. Returns their answers, the export and its time."""
    # Every stock kernel imports this module, and must not import our package with it.
    from kernel_agent import Session, export_notebook
    from tests.scripted import ScriptedModel, run, say

    given = []
    with (
        ScriptedModel() as model,
        Session("session.ipynb", mode="auto", base_url=model.url, model="scripted") as session,
    ):
        for number, turn in enumerate(turns, 1):

            def reply(request, turn=turn, number=number):
                cell = notebooks.code_cells("session.ipynb")[turn.result - len(turn.cells)]
                given.append(cutting.quoted_figure(stock.shown(cell["outputs"])["text"]))
                return say(f"Part {number} comes to {given[-1]}.")

            model.script(*map(run, turn.cells))
            if not turn.is_computed:
                model.script(reply)
            result = session.ask(f"What does part {number} of the analysis come to?")
            assert result.exit_reason == "answered", result
            if turn.is_computed:
                given.append(result.output)
    with stock.timed() as seconds:
        export = export_notebook("session.ipynb", output="clean.ipynb")
    return given, export, seconds


def judge(project, subfolder, studied, scratch, is_timed):
    turns, runs = [cutting.Turn(**turn) for turn in studied["turns"]], studied["runs"]
    shutil.copytree(project, scratch)
    with chdir(scratch / subfolder):
        given, export, seconds = record_and_export(turns)
        kept = [notebooks.source(cell) for cell in notebooks.code_cells("clean.ipynb")]
    row = {"verified": export.verdict == "verified", "runs": export.runs}
    if is_timed:
        exported = stock.run(kept, project, subfolder, is_forked=False)
        row["ratios"] = {kind: seconds[kind] / exported["seconds"][kind] for kind in seconds}
    else:
        key = hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:16]
        cache = project.parent / ".stock" / f"{project.name}-{key}.json"
        exported = cached(cache, lambda: stock.run(kept, project, subfolder))
    return {
        **row,
        "varies": notebooks.what_varies(turns, runs),
        "faults": notebooks.faults(turns, given, runs, exported),
        "reason": export.reason,
        "cells": [len(kept), sum(len(turn.cells) for turn in turns)],
    }


def summarize(rows):
    """Print the counts, and return whether 95% verify and none falsely."""
    counts = Counter(notebooks=len(rows))
    for row in rows:
        group = f"{row['varies'][0]} vary" if row["varies"] else "reproduced"
        counts[group] += 1
        counts[f"{group}, verified"] += row["verified"]
        counts["falsely verified"] += row["verified"] and bool(row["faults"])
        counts["cells kept"] += row["cells"][0]
        counts["cells"] += row["cells"][1]
    print(dict(sorted(counts.items())))
    for kind in rows[0].get("ratios", ()):
        ratios = [row["ratios"][kind] for row in rows]
        print(
            f"export / kept cells, {kind}: median {statistics.median(ratios):.2f}, "
            f"at most 2 in {sum(ratio <= 2 for ratio in ratios)}, largest {max(ratios):.2f}"
        )
    enough = counts["reproduced, verified"] >= 0.95 * counts["reproduced"]
    return enough and not counts["falsely verified"]


def listed(names, part):
    with Path(__file__).with_suffix(".tsv").open() as file:
        entries = list(csv.DictReader(file, delimiter="\t"))
    if unknown := set(names) - {entry["name"] for entry in entries}:
        sys.exit(f"real_notebooks.tsv does not list {', '.join(sorted(unknown))}.")
    entries = [entry for entry in entries if not names or entry["name"] in names]
    return [entry for entry in entries if part in (None, entry["part"])]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", help="only these notebooks")
    parser.add_argument("--part", choices=("tuning", "held-out"))
    parser.add_argument("--keep", type=Path, help="a new folder for the sessions and exports")
    parser.add_argument("--time", action="store_true", help="time each export against its cells")
    parser.add_argument("--stock-only", action="store_true", help="only fill the cache")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as top:
        for kind in ("CONFIG", "STATE"):
            os.environ[f"XDG_{kind}_HOME"] = os.path.join(top, kind.lower())
        for entry in listed(options.names, options.part):
            name, project = entry["name"], options.folder / entry["name"]
            notebook = project / entry["notebook"]
            if not notebook.exists():
                sys.exit(f"{notebook} is missing. Copy it from {entry['repository']}.")
            cache = options.folder / ".stock" / f"{name}.json"
            studied = cached(cache, partial(notebooks.study, project, notebook))
            if "left_out" in studied or options.stock_only:
                print(name, studied.get("left_out", "takes part"), flush=True)
                continue
            scratch = (options.keep or Path(top)).resolve() / name
            rows.append(
                judge(project, Path(entry["notebook"]).parent, studied, scratch, options.time)
            )
            print(name, json.dumps(rows[-1]), flush=True)
    return int(bool(rows) and not summarize(rows))


if __name__ == "__main__":
    sys.exit(main())
