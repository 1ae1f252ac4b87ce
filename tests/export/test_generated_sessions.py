"""Properties over random sessions. tests/benchmarks/clean_exports.py runs many more."""

import io
import os
import random
from contextlib import redirect_stdout, suppress

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from kernel_agent.api.reproduce import export_notebook
from kernel_agent.export.dataflow import dependencies_of as behind
from kernel_agent.notebook.cells import Cell
from kernel_agent.notebook.store import Notebook
from tests.export import generated
from tests.export.sessions import DEAD, code_cells, printed, record, run_without_us

SEEDED = {
    "derandomize": True,
    "database": None,
    "deadline": None,
    "phases": [Phase.generate],
    "suppress_health_check": list(HealthCheck),
}


@settings(max_examples=4, **SEEDED)
@given(seed=st.integers(0, 10**6))
def test_a_verified_export_gives_the_sessions_results(seed, model, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    session = record(model, generated.session(seed))

    result = export_notebook(session, output="clean.ipynb")

    assert result.verdict == "verified", result.summary
    cells, original = code_cells("clean.ipynb"), {c.id: c for c in code_cells(session)}
    texts = run_without_us(cells, tmp_path_factory.mktemp("colleague"))
    assert texts == [printed(original[cell.id]) for cell in cells]
    assert not any(cell.source.startswith(DEAD) for cell in cells)


def last_printed(sources):
    names, state = {}, random.getstate()
    for source in sources:
        with redirect_stdout(io.StringIO()) as text, suppress(ZeroDivisionError, IndexError):
            exec(source, names)
    random.setstate(state)
    os.environ.pop("STEP", None)
    return text.getvalue()


@settings(max_examples=200, **SEEDED)
@given(seed=st.integers(0, 10**6))
def test_the_code_alone_shows_what_a_cell_needs(seed, work):
    """As for a person's own cells, which have no record of effects."""
    sources = generated.session(seed, length=20)
    notebook = Notebook(work / "unsaved.ipynb", missing_ok=True)
    for source in sources:
        notebook.append(Cell.code(source.replace("\n1 / 0\n", "\nif 0: ")))

    kept = [notebook.get(cell_id).source for cell_id in behind(notebook, notebook.cells[-1].id)]

    assert last_printed(kept) == last_printed(cell.source for cell in notebook.cells)
    assert not any(source.startswith(DEAD) for source in kept)
