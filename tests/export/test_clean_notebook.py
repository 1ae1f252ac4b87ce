"""What the colleague gets."""

import hashlib
import json
import shutil

import nbformat
import pytest

from kernel_agent import Session
from kernel_agent.api.reproduce import export_notebook, replay
from tests.export.sessions import code_cells, printed, record, write_files
from tests.gateways import bare_environment, kernelspec
from tests.scripted import run, say
from tests.support import ROOT, cli, read_valid, rerun


def test_it_reads_well_and_runs_in_stock_jupyter_without_our_package(work, model, home, tmp_path):
    write_files(work, {"n.txt": "1234"})
    load = "import psutil\nn = int(open('n.txt').read())"
    with Session("agent-sessions/s.ipynb") as session:
        model.script(
            run(load, text="First, the count."),
            run("rt.files('*')", text="A look around."),
            run("print(n / 7)", text="Those are no help. Now a seventh."),
            run("n", text="Once more."),
            run("n += 0", text="That is as I thought."),
            run("n.nope"),
            run("print(n * 2)", text="Oops, my mistake."),
            say("Twice is 2,468, and a seventh is 176.3, or 55%."),
        )
        session.ask("How many *are* there?")

    done = cli("export", session.path, "--to", "clean", "-o", "reports/count.ipynb", "--json")

    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "verified"), done.stdout
    clean = read_valid("reports/count.ipynb")
    title, move, *body, conclusion, footer = (cell.source for cell in clean.cells)
    assert title == "# Scripted title" and move.endswith("starting_dir, '..'))")
    assert body == [
        r"## How many \*are\* there?",
        "First, the count.",
        load,
        "Now a seventh.",
        "print(n / 7)",
        "n += 0",
        "print(n * 2)",
    ]
    *_, seventh, _, twice = code_cells("reports/count.ipynb")
    said = "## Conclusion\n\nTwice is 2,468, and a seventh is 176.3, or 55%."
    flag = "> ⚠️ **Printed by no cell:** `55%`"
    assert conclusion == (
        f"{said}\n\n{flag}\n\n<sub>Sources: `2,468` from [cell 5](#cell-id={twice.id}) · "
        f"`176.3` from [cell 3](#cell-id={seventh.id})</sub>"
    )
    assert "Verified" in footer and "It reads n.txt." in footer
    about = clean.metadata.kernel_agent.clean
    assert about.inputs == {"n.txt": hashlib.sha256(b"1234").hexdigest()}
    assert about.verdict == "verified" and "python" in about.packages

    kernelspec(home / "data" / "jupyter", "bare", bare_environment(tmp_path / "bare"))
    again = code_cells(rerun(work / "reports/count.ipynb", "--kernel_name=bare"))
    assert [cell.outputs for cell in again] == [
        c.outputs for c in code_cells("reports/count.ipynb")
    ]

    # A later run claims no proof, and doesn't pass off the old text as its own.
    write_files(work, {"n.txt": "7"})
    later = read_valid(replay("reports/count.ipynb", compare=False).output)
    assert later.cells[-1].source == (
        "*Left out here: text that was typed about the data of an earlier run.*"
    )


def test_rt_and_recorded_replies_bring_a_setup_cell(work, model):
    with Session("session.ipynb", on_question=lambda question: "4") as session:
        model.script(run("rt.plan('Ask.')", "n = int(rt.ask('How many?'))", "rt.submit({'n': n})"))
        session.ask("Ask me.")
        outcome = session.command("/export clean 'my copy.ipynb'")

    assert "Verified" in outcome.text and "uses `rt`" in outcome.text
    assert "rt.plan" not in (work / "my copy.ipynb").read_text()
    first, *_, last = code_cells(rerun(work / "my copy.ipynb"))
    assert first.metadata.kernel_agent.role == "setup"
    assert printed(last) == 'Submitted: {"n": 4}\n'


def test_the_users_own_cells_are_kept_where_needed_and_undone_turns_are_not(work, model):
    with Session("session.ipynb") as session:
        for code in ("rows = [1]\nprint('loaded')", "other = 5", "alias = rows", "alias.append(2)"):
            session.run(code)
        model.script(run("rows.append(9)\nprint(rows)"), say("Added."))
        session.ask("Add nine.")
        session.undo()
        model.script(run("print(sum(rows))"), say("3"))
        session.ask("Sum?")
    notebook = nbformat.read(session.path, 4)
    for cell in notebook.cells:
        if cell.cell_type == "code" and "role" not in cell.metadata.kernel_agent:
            cell.metadata.kernel_agent = {"mirrored": "kernel", "quiet": True, "status": "ok"}
            cell.outputs = []
    nbformat.write(notebook, session.path)

    result = export_notebook(session.path)

    assert result.verdict == "verified", result.summary
    cells = code_cells(result.output)
    assert [cell.source.split()[0] for cell in cells[:2]] == ["rows", "alias"] and len(cells) == 4
    assert [printed(cell) for cell in cells] == ["loaded\n", "", "", "3\n"]
    assert "nine" not in (work / result.output).read_text()


def test_an_export_that_differs_says_so_and_exits_1(work, model):
    session = record(model, ["import uuid\nprint(uuid.uuid4())"])

    done = cli("export", session, "--to", "clean")

    assert done.returncode == 1
    assert done.stdout.startswith("Saved session-clean.ipynb, with 1 of 1 cells.\nUnverified: Cell")
    assert "makes random ids" in done.stdout and "code:   import uuid\n" in done.stdout


@pytest.mark.parametrize("command", ["export", "replay"])
def test_the_source_is_never_overwritten(work, command):
    shutil.copy(ROOT / "notebooks/penguins-session.ipynb", "session.ipynb")
    (work / "link.ipynb").symlink_to("session.ipynb")

    done = cli(command, "session.ipynb", "-o", "link.ipynb")

    assert done.returncode == 2 and "is the notebook itself" in done.stderr
    assert (work / "session.ipynb").read_bytes() == (
        ROOT / "notebooks/penguins-session.ipynb"
    ).read_bytes()


def test_the_format_follows_the_outputs_name(work):
    done = cli("export", ROOT / "notebooks/penguins-session.ipynb", "-o", "penguins.py")

    assert (done.returncode, done.stdout) == (0, "Saved penguins.py\n")
    assert "# %%" in (work / "penguins.py").read_text()
