"""`/reproduce` on a file whose kernel is borrowed. Stock Jupyter judges what it leaves."""

import re

from kernel_agent import Session
from kernel_agent.features.notebook.reproducing import Reproduction
from tests.features.notebook.planted import CASES, case, joined, shown
from tests.features.notebook.working import play, sources, write
from tests.gateways import live_kernel
from tests.support import read_valid, rerun


def test_all_planted_state_is_named_and_mended_with_no_model_and_undone(work, model):
    path = write(work / "mine.ipynb", [])
    with (
        live_kernel(work) as owner,
        Session(existing=owner.file, own_notebook="mine.ipynb") as session,
    ):
        before = read_valid(play(joined(CASES), owner.client, path))
        report = session.command("/reproduce").text
        mended = read_valid(path)
        assert "did not reproduce. With the" in report and "4 outputs change" in report
        lines = report.splitlines()
        assert [c.name for c in CASES if not any(all(w in n for w in c.named) for n in lines)] == []
        assert shown(read_valid(rerun(path))) == shown(mended)
        replaced = [key for key, texts in shown(before).items() if shown(mended)[key] != texts]
        assert len(replaced) == sum(not each.keeps_outputs for each in CASES)
        assert "orders = orders.dropna()" in sources(path)  # Without the peek that followed it.
        assert "mine.ipynb is reproducible" in session.command("/reproduce").text
        assert not session.undo().not_restored
        assert read_valid(path).cells == before.cells
    assert not model.requests


def test_files_that_no_cell_makes_are_found_and_only_the_right_cells_are_blamed(work, model):
    cells = [
        "import os\nfrom pathlib import Path\nraw = Path('raw.txt').read_text()",
        "Path('clean.txt').write_text(raw.upper());",
        "size = 2\nunit = 'kg'",
        "print(size)",
        "print(unit)",
        "print(Path('clean.txt').read_text())",
        "print(Path('late.txt').read_text())",
        "Path('late.txt').write_text('late');",
        "os.environ['SHADE'] = 'dark'",
        "print(os.getenv('SHADE'))",
    ]
    steps = [0, 1, 2, 3, 4, 5, 7, 6, 8, 9, ("delete", 1), ("delete", 2), ("delete", 8)]
    (work / "raw.txt").write_text("raw")
    path = write(work / "a.ipynb", [])
    with (
        live_kernel(work) as owner,
        Session(existing=owner.file, own_notebook="a.ipynb") as session,
    ):
        play(case("", cells, steps), owner.client, path)
        report = session.command("/reproduce").text
    assert "cell 4 (run as [6], cell 6 after the edits) depends on `clean.txt` from" in report
    report = re.sub(r" \(run as .*?\)", "", report)
    assert "cell 2 depends on `size`, and cell 3 depends on `unit` from" in report
    assert "Deleted code: cell 7 may depend on `os.environ" in report
    assert "cell 6 must run before cell 5, because of the `late.txt`" in report
    assert "same 5 outputs, given the files that it found in its folder." in report
    assert report.endswith("cannot tell what wrote the files that it took: `raw.txt`.")
    assert sources(path) == [cells[n] for n in (0, 2, 3, 4, 1, 5, 7, 6, 8, 9)]


def test_what_cannot_be_mended_or_checked_is_not_called_reproducible(work, model):
    cells = [
        "import os\nprint(os.urandom(8).hex())",
        "open('out.txt', 'a').write('x');",
        "import requests\nif False: requests.post('http://localhost/')",
        "print(never_defined)",
    ]
    write(work / "a.ipynb", [])
    with (
        live_kernel(work) as owner,
        Session(existing=owner.file, own_notebook="a.ipynb") as session,
    ):
        path = play(case("", cells, [0, 1, 2, 3]), owner.client, work / "a.ipynb")
        saved = path.read_bytes()
        report = session.command("/reproduce").text
    assert report.startswith("a.ipynb is not reproducible.")
    assert "cell 1 shows something else in each run" in report
    assert "Not checked: cell 3, because it sends a request" in report
    assert "cell 4 fails with NameError" in report
    assert path.read_bytes() == saved and (work / "out.txt").read_text() == "x"


def test_a_notebook_that_is_edited_during_the_check_gets_no_verdict(work, model, monkeypatch):
    path = write(work / "a.ipynb", ["k = 1"])
    check = Reproduction.run

    async def check_while_editing(self):
        await check(self)
        write(path, ["k = undefined"])

    monkeypatch.setattr(Reproduction, "run", check_while_editing)
    with Session(own_notebook="a.ipynb") as session:
        assert session.command("/reproduce").text.startswith("The code was edited during the check")
