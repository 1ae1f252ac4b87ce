"""Each export is verified, and then checked again by an interpreter that knows nothing of us."""

import pytest

from kernel_agent.api.reproduce import export_notebook
from tests.export.hidden_state import CASES
from tests.export.sessions import DEAD, code_cells, printed, record, run_without_us, write_files


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", CASES)
def test_export_keeps_hidden_state_and_drops_dead_ends(name, work, model, tmp_path):
    case, elsewhere = CASES[name], tmp_path / "colleague"
    elsewhere.mkdir()
    for folder in (work, elsewhere):
        write_files(folder, case.files)
    session = record(model, case.cells)
    before = contents(work)

    result = export_notebook(session, output="clean.ipynb")

    assert result.verdict == "verified", result.summary
    assert contents(work) == before | {work / "clean.ipynb": (work / "clean.ipynb").read_bytes()}
    cells = code_cells("clean.ipynb")
    texts = run_without_us(cells, elsewhere, case.ipython)
    assert texts[-1].strip() == printed(cells[-1]).strip() == case.prints
    assert [cell.source for cell in cells if cell.source.startswith(DEAD)] == []
