"""Judge an export from outside: on changed inputs it must do what the whole session does.

*The whole session* is all of its cells in order. Of a cell that failed, it is the statements before
the one that failed, since the session ran no more. Any error stops it, except in a dead end: a
cell that the generator planted as a look or a mistaken first try. *The export* is all of its code
cells, and stops at its first error, unless the cell is tagged `raises-exception`, as in Jupyter.

*The same answer* is, for every turn, the Markdown of `rt.answer` or the printed line that the plain
reply repeats, and also the contents of every written file.

A pair agrees if both runs give the same answer or both stop. If a dead end fails, "Run all" would
stop where the analyst would go on, so the export may then do either, but may give no other answer.
Those pairs are counted apart.
"""

import random
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass, field

from kernel_agent import Session, export_notebook
from tests.export.judge import analyst, inputs
from tests.export.judge.notebooks import code_cells, source
from tests.scripted import ScriptedModel, run, say


@dataclass
class Judgement:
    counts: Counter = field(default_factory=Counter)
    exceptions: list = field(default_factory=list)


def whole_session(turns):
    return [(cell.source, cell.is_dead_end) for turn in turns for cell in turn.cells]


def answer(turns, done):
    """All that a run claims, or None if it stopped."""
    if done["error"]:
        return None
    labels = tuple(analyst.label(turn.question) for turn in turns)
    lines = [line for line in done["lines"] if line.startswith(labels)]
    return {"computed": done["answers"], "printed": lines, "files": done["files"]}


def record(turns, printed):
    """Play the turns through the scripted model. Plain replies repeat the `printed` lines."""
    values = (line.partition(": ")[2] for line in printed)
    with (
        ScriptedModel() as model,
        Session("session.ipynb", mode="auto", base_url=model.url, model="scripted") as session,
    ):
        for turn in turns:
            model.script(*(run(cell.typed) for cell in turn.cells))
            if not turn.is_computed:
                model.script(say(turn.question.reply.format(next(values))))
            result = session.ask(f"What is the {turn.question.name.replace('_', ' ')}?")
            assert result.exit_reason == "answered", result


def exported_cells(folder):
    return [
        (source(cell), "raises-exception" in cell["metadata"].get("tags", ()))
        for cell in code_cells(folder / "clean.ipynb")
    ]


def dead_ends(turns, folder):
    """Count the dead ends, and those that the export kept, by how their turn was answered."""
    planted = [(cell, turn) for turn in turns for cell in turn.cells]
    recorded = code_cells(folder / "session.ipynb")[-len(planted) :]
    kept = {cell["id"] for cell in code_cells(folder / "clean.ipynb")}
    counts = Counter()
    for (cell, turn), saved in zip(planted, recorded, strict=True):
        assert source(saved) == cell.typed
        if cell.is_dead_end or not cell.source:
            kind = "dead ends before " + ("rt.answer" if turn.is_computed else "a plain reply")
            counts[kind] += 1
            counts[f"{kind}, kept"] += saved["id"] in kept
    return counts


def outcome(turns, original, whole, export):
    expected, actual = answer(turns, whole), answer(turns, export)
    if expected is None:
        return "both stop" if actual is None else "exception"
    if whole["tolerated"] and actual in (None, expected):
        return "a dead end fails, " + ("the export stops" if actual is None else "same answer")
    if actual != expected:
        return "exception"
    return "same answer, as before" if expected == original else "same answer, a new one"


def compare(turns, cells, tables, changes, shell, chance):
    """Run the session and an export's `cells` on `changes` changed copies of `tables`."""
    judgement, session = Judgement(), whole_session(turns)
    original = answer(turns, shell.run(session, inputs.as_files(tables), with_rt=True))
    for number in range(changes):
        change, files = inputs.changed(tables, number, chance)
        whole, export = shell.run(session, files, with_rt=True), shell.run(cells, files)
        kind = outcome(turns, original, whole, export)
        judgement.counts.update(["pairs", kind])
        if kind == "exception":
            judgement.exceptions.append(
                f"After {change}, the session gives {whole['error'] or answer(turns, whole)}, "
                f"and the export {export['error'] or answer(turns, export)}."
            )
    return judgement


def judge(seed, changes, shell, folder, *, plain_replies_only=False):
    """Record the session of `seed` in `folder`, export it, and compare the two."""
    turns = analyst.session(seed, plain_replies_only=plain_replies_only)
    chance = random.Random(f"inputs {seed}")
    tables = inputs.tables(chance)
    files = inputs.as_files(tables)
    first = shell.run(whole_session(turns), files, with_rt=True)
    assert not first["error"] and not first["tolerated"], (seed, first)
    for name, text in files.items():
        (folder / name).write_text(text)
    with chdir(folder):
        record(turns, answer(turns, first)["printed"])
        result = export_notebook("session.ipynb", output="clean.ipynb")
    judgement = compare(turns, exported_cells(folder), tables, changes, shell, chance)
    judgement.counts.update(dead_ends(turns, folder))
    judgement.counts.update(sessions=1, verified=int(result.verdict == "verified"))
    if result.verdict != "verified":
        judgement.exceptions.append(f"The export is unverified: {result.reason}")
    return judgement
