"""Which cells and statements an export keeps. The cases share one kernel, and none is re-run."""

from kernel_agent import Session
from kernel_agent.export.record import RecordedSession, has_failed
from kernel_agent.export.selection import Selection
from kernel_agent.notebook.cells import Cell
from kernel_agent.notebook.store import Notebook
from tests.export.selection.cases import CASES, FILES, Cut, Reply
from tests.export.sessions import DEAD, write_files
from tests.scripted import run, say


def play(session, model, case):
    for step in case:
        source = step.source if isinstance(step, Cut) else step
        model.script(say(step.text) if isinstance(step, Reply) else run(source))
        if isinstance(step, Reply) or source.startswith("rt.answer"):
            assert session.ask("What comes out?").exit_reason == "answered"


def kept_cells(cells, folder):
    notebook = Notebook(folder / "unsaved.ipynb", missing_ok=True)
    for cell in cells:
        notebook.append(cell)
    selection = Selection(RecordedSession(notebook))
    return selection.cells(selection.needed)


def expected(case):
    sources = (s.left if isinstance(s, Cut) else s for s in case if not isinstance(s, Reply))
    return [source for source in sources if not source.startswith(DEAD)]


def test_an_export_keeps_what_is_needed_and_no_more(work, model, configure):
    write_files(work, FILES)
    configure("undo.enabled = false\ncheckpoint.enabled = false")
    with Session("session.ipynb", mode="auto") as session:
        for case in CASES.values():
            session.run("# Next.\n%reset_selective -f ^(?!rt$)[a-zA-Z]")
            play(session, model, case)
    recorded = []
    for cell in Notebook(session.path).cells:
        if cell.source.startswith("# Next."):
            recorded.append([])
        elif recorded:
            recorded[-1].append(cell)

    kept = {name: kept_cells(cells, work) for name, cells in zip(CASES, recorded, strict=True)}

    sources = {name: [cell.source for cell in cells] for name, cells in kept.items()}
    assert {name: found for name, found in sources.items() if found != expected(CASES[name])} == {}
    assert not any(has_failed(cell) for cells in kept.values() for cell in cells)


def test_code_too_deep_to_follow_stays(work):
    sources = ["n = 1", "total = " + " + ".join(["n"] * 700), "print(total)"]

    assert [cell.source for cell in kept_cells(map(Cell.code, sources), work)] == sources
