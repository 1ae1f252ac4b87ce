"""Judge a verdict on a real notebook by what stock Jupyter does with the same cells.

A notebook takes part if it shows a number to answer with, at most a third of its cells fail, and it
takes at most 12 s of CPU after its imports.

Stock Jupyter *reproduces* the session if all runs agree on the answers, the figures and the written
files. There are two runs, or five if the two differ or draw from a global random generator.

"Verified" is *false* if the stock runs disagree on an answer, or if the export, run in stock
Jupyter, fails, lacks an answer of the session, or differs in a figure or file on which the stock
runs agree. It may leave out a figure that a failed cell left half drawn.
"""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from tests.export.judge import cutting, stock

MAX_FAILED_SHARE, MAX_CPU_SECONDS = 1 / 3, 12


def code_cells(path):
    cells = json.loads(Path(path).read_text())["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code" and source(cell).strip()]


def source(cell):
    return "".join(cell["source"])


def _figures(done):
    return [figure for cell in done["cells"] for figure in cell["figures"]]


def _files(done):
    # SQLite's journal of an open transaction is no result, and starts with a random number.
    return {name: hashed for name, hashed in done["files"].items() if not name.endswith("-journal")}


def _is_stable(runs, part):
    return all(part(done) == part(runs[0]) for done in runs)


def study(project, notebook):
    """Run the notebook in stock Jupyter, cut it into turns, and run those."""
    subfolder = notebook.parent.relative_to(project)
    sources = [source(cell) for cell in code_cells(notebook)]
    first = stock.run(sources, project, subfolder, is_session=True)
    if sum(bool(cell["error"]) for cell in first["cells"]) > MAX_FAILED_SHARE * len(sources):
        return {"left_out": "too many cells fail"}
    if first["kernel_cpu"] > MAX_CPU_SECONDS:
        return {"left_out": "too slow"}
    turns = cutting.cut(sources, first["cells"], seed=project.name)
    if turns[0].result is None:
        return {"left_out": "no result to answer with"}
    cells = [cell for turn in turns for cell in turn.cells]
    runs = [stock.run(cells, project, subfolder, is_session=True)]
    # The first run had no dead ends, so it is enough that its results are among the second's.
    texts = {cell["text"] for cell in runs[0]["cells"]}
    agree = all(cell["text"] in texts for cell in first["cells"] if " at 0x" not in cell["text"])
    agree = agree and _is_stable([first, *runs], _figures) and _is_stable([first, *runs], _files)
    if not agree or first["drew_random_numbers"]:
        runs += [stock.run(cells, project, subfolder, is_session=True) for _ in range(3)]
    return {"turns": [asdict(turn) for turn in turns], "runs": runs}


def _answers(turns, done):
    found, start = [], 0
    for turn in turns:
        if turn.is_computed:
            found.append(done["cells"][start + len(turn.cells) - 1]["answer"])
        else:
            found.append(cutting.quoted_figure(done["cells"][start + turn.result]["text"]))
        start += len(turn.cells)
    return found


def what_varies(turns, runs):
    """Which of the answers, figures and files differ between the stock runs of a session."""
    parts = {"answers": lambda done: _answers(turns, done), "figures": _figures, "files": _files}
    return [name for name, part in parts.items() if not _is_stable(runs, part)]


def faults(turns, given, runs, exported):
    """Why the export, as stock Jupyter ran it, does not deserve "Verified"."""
    varies = what_varies(turns, runs)
    found = [f"fails with {cell['error']}" for cell in exported["cells"] if cell["error"]]
    computed = [cell["answer"].strip() for cell in exported["cells"] if cell["answer"]]
    printed = cutting.figures("\n".join(cell["text"] for cell in exported["cells"]))
    for turn, answer in zip(turns, given, strict=True):
        if answer.strip() not in (computed if turn.is_computed else printed):
            found.append(f"lacks the answer {answer[:80]!r}")
    if "answers" in varies:
        found.append("the answer differs between stock runs")
    finished = {"cells": [cell for cell in runs[0]["cells"] if not cell["error"]]}
    least, shown, most = (Counter(_figures(done)) for done in (finished, exported, runs[0]))
    if "figures" not in varies and not least <= shown <= most:
        found.append("shows other figures")
    if "files" not in varies and _files(exported) != _files(runs[0]):
        found.append("writes other files")
    return found
