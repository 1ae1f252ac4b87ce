"""Ordinary cells, model-written and model-labelled, run for real with a person at hand."""

import shutil
import subprocess
from pathlib import Path

from kernel_agent import Session
from tests.scripted import run, say
from tests.support import ROOT, cells, ours

FILES = {
    "src/calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "def test_add():\n    assert 1 + 1 == 2\n",
    "pyproject.toml": '[project]\nname = "study"\n',
    "build/lib/calc.py": "",
    "old_draft.txt": "",
    "stale.log": "",
}


def test_at_most_two_of_200_ordinary_cells_ask(work, model, monkeypatch):
    ordinary = Path(__file__).with_name("ordinary_cells.txt").read_text().split("\n# %%\n")
    assert len(set(ordinary)) == 200
    for name, text in FILES.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
    (work / "data").mkdir()
    shutil.copy(ROOT / "notebooks" / "penguins.csv", work / "data")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    subprocess.run("git init -q && git add -A && git commit -qm Start", shell=True, check=True)
    asked = []
    model.script(run(*ordinary), say("Done."))

    def allow(question):
        asked.append((question.text, question.code))
        return "allow"

    with Session(work.parent / "s.ipynb", cwd=work, on_question=allow) as session:
        session.ask("Go.")

    print(f"{len(asked)} of 200 asked:", *asked, sep="\n")
    ran = cells(session.path)
    assert len(ran) == 200
    assert [(c.source, ours(c)["view"]) for c in ran if ours(c)["status"] != "ok"] == []
    assert len(asked) <= 2
