"""`rt.notebook` on a file, as the terminal, `ask` and ACP have it."""

import asyncio

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from kernel_agent import AsyncSession, KernelAgentError, Session
from kernel_agent.features.notebook import file
from kernel_agent.features.notebook.document import Content, Write
from kernel_agent.features.notebook.hook import NotebookEditing
from tests.features.notebook.working import sources, write
from tests.features.permissions.driving import statuses, turn
from tests.lab.test_panel import picture
from tests.scripted import run, say
from tests.support import cli, read_valid, rerun

EDITS = """\
nb = rt.notebook
nb.edit("c0", "1", "20")
new = nb.insert("b = a + 1\\nopen('b.txt', 'w').write(str(b))\\nb", after="c0")
nb.move("note", before="c0")
nb.delete("plot")
nb.run("c0", new, "c1")
rt.answer("Too early.")"""


def test_edits_and_runs_reach_the_file_and_one_undo_takes_back_the_turn(work, model):
    image = new_output("display_data", {"image/png": picture(), "text/plain": "<Figure>"})
    plot = new_code_cell("draw()", id="plot", outputs=[image], metadata={"tags": ["keep"]})
    path = write(
        work / "mine.ipynb", ["a = 1", "print(a)", plot, new_markdown_cell("Hi", id="note")]
    )
    before = read_valid(path)
    with Session("s.ipynb", own_notebook="mine.ipynb") as session:
        turn(session, model, "print(rt.notebook.cells()); rt.notebook.read('plot')")
        assert "c1 (code): print(a)" in model.requests[0].last
        assert "rt.notebook.insert(" in model.requests[0].text
        assert "note (markdown): Hi" in model.requests[-1].last and model.requests[-1].images == 1

        results = turn(session, model, EDITS)
        assert statuses(results) == ["ok"] * 4
        assert "+a = 20" in results[0].diffs["mine.ipynb"]
        assert results[0].changes == "edited 4 cells of mine.ipynb"
        assert "<output>\n20\n</output>" in model.requests[-1].last
        assert "The answer was not shown" in model.requests[-1].text
        edited = read_valid(path)
        assert [cell.id for cell in edited.cells if len(cell.id) < 8] == ["note", "c0", "c1"]
        assert edited.cells[2].outputs[0].data["text/plain"] == "21"
        assert edited.cells[3].outputs[0].text == "20\n"

        undone = session.undo()
        assert (undone.removed, undone.restored, undone.not_restored) == (("b.txt",), (), ())
        assert undone.notes == ("The edit of mine.ipynb is undone: 5 cells.",)
        assert "a" in undone.removed_variables and read_valid(path) == before
        session.redo()
        assert read_valid(path) == edited
    rerun(work / "s.ipynb")  # The session still runs in a stock kernel, and edits nothing there.
    assert read_valid(path) == edited

    edited.cells[1].source = "a = 'mine now'"
    nbformat.write(edited, path)
    printed = cli("undo", "s.ipynb").stdout
    assert printed.count("Not undone, step") == 1  # The cell was the second before the undo.
    assert "cell 1 has changed since, and any other cell is back" in printed
    assert sources(path) == ["a = 'mine now'", "print(a)", "draw()", "Hi"]


def test_a_cell_that_the_person_changed_is_never_overwritten_and_guards_hold(work, model):
    locked = new_code_cell("c = 3", id="locked", metadata={"editable": False})
    (work / "kept").mkdir()
    (work / "kept" / "data.txt").touch()
    cells = ["a = 1", "import shutil; shutil.rmtree('kept')", locked]
    path = write(work / "mine.ipynb", cells)

    def edit_meanwhile(request):
        write(path, ["a = 'theirs'", *cells[1:]])
        return run("rt.notebook.cells(); rt.notebook.edit('c0', 'a = 2')")

    with Session(own_notebook=str(path)) as session:
        model.script(edit_meanwhile, say("Left."))
        session.ask("Go.")
        assert "The person has changed cell c0" in model.requests[-1].last
        wrong = {
            "edit('locked', 'x')": "is read-only",
            "edit('nowhere', 'x')": "has no cell with the id",
            "edit(0, 'x')": "named by its id",
            "edit('c1', 'absent', 'x')": "occurs 0 times",
            "insert('x', kind='sql')": "There is no kind",
            "move('c0', after='c0')": "next to itself",
        }
        results = turn(session, model, *(f"rt.notebook.{call}" for call in wrong))
        assert [w in r.text for w, r in zip(wrong.values(), results, strict=True)] == [True] * 6
        assert statuses(turn(session, model, "rt.notebook.run('c1', 'locked')")) == [
            "ok",
            "refused",
        ]
        assert (work / "kept").exists() and "did not run: locked" in model.requests[-1].last

        loop = "for c in rt.notebook.cells()[:1]: rt.notebook.edit(c, c.source + '  # Read.')"
        turn(session, model, loop)
        assert sources(path)[0] == "a = 'theirs'  # Read."
        session.command("/plan")
        (planned,) = turn(session, model, "rt.notebook.delete('c0')")
        assert "Plan mode changes nothing" in planned.text and len(sources(path)) == 3


def test_a_save_in_the_middle_of_a_write_is_kept(work, monkeypatch):
    path = write(work / "mine.ipynb", ["a = 1"])
    encode, saves = file.format.encode, [["a = 1", "theirs = 2"]]

    def save_first(*arguments):
        if saves:
            write(path, saves.pop())
        return encode(*arguments)

    monkeypatch.setattr(file.format, "encode", save_first)
    edit = Write(cell="c0", expected="a = 1", content=Content(source="a = 5"))
    asyncio.run(file.NotebookFile(path, work, 10**6).write([edit]))
    assert sources(path) == ["a = 5", "theirs = 2"]
    assert [entry.name for entry in work.iterdir()] == ["mine.ipynb"]


def test_the_flag_names_a_notebook_and_a_wrong_one_is_refused_first(work, model):
    path = write(work / "mine.ipynb", ["a = 1"])
    model.script(run("rt.notebook.insert('# End', kind='markdown')"), say("Added."))
    assert cli("ask", "--notebook", "mine.ipynb", "--session", "s.ipynb", "Add").returncode == 0
    assert sources(path) == ["a = 1", "# End"]
    (work / "broken.ipynb").write_text("{")
    for name, expected in (
        ("absent.ipynb", "There is no notebook absent.ipynb"),
        ("broken.ipynb", "not a readable notebook"),
        ("s.ipynb", "is a session of kernel-agent"),
    ):
        with pytest.raises(KernelAgentError, match=expected), Session(own_notebook=name) as session:
            session.ask("Go.")


def test_undo_leaves_an_output_that_the_person_has_renewed(work, model):
    path = write(work / "mine.ipynb", [nbformat.v4.new_code_cell("print(1)")])
    model.script(run("rt.notebook.run()"), say("Ran."))
    with Session(own_notebook="mine.ipynb") as session:
        session.ask("Run it.")
        notebook = nbformat.read(path, as_version=4)
        notebook.cells[0].execution_count, notebook.cells[0].outputs[0].text = 50, "mine"
        nbformat.write(notebook, path)
        assert "cell 1 has been run since" in session.undo().summary
    assert nbformat.read(path, as_version=4).cells[0].outputs[0].text == "mine"


def test_a_cell_that_is_changed_while_its_approval_is_open_does_not_run(work, model):
    path = write(work / "mine.ipynb", ["rate = 2"])

    def allow(question):
        if question.code == "rate = 2":
            write(path, ["rate = 9"])
        return "allow"

    with Session("s.ipynb", own_notebook="mine.ipynb", mode="ask", on_question=allow) as session:
        assert statuses(turn(session, model, "rt.notebook.run('c0')")) == ["ok", "refused"]
        assert "The person has changed or deleted this cell" in model.requests[-1].text
        assert session.run("'rate' in dir()").text == "False"


def test_accepting_all_deletes_nothing_if_an_edit_among_them_is_outdated(work, model, monkeypatch):
    monkeypatch.setattr(file.NotebookFile, "can_review", True)
    path = write(work / "mine.ipynb", ["import os", "import json"])
    merge = "rt.notebook.edit('c0', 'import json, os'); rt.notebook.delete('c1')"
    model.script(run(merge, "rt.notebook.insert('# Imports', before='c0')"), say("Merged."))

    async def review():
        async with AsyncSession("s.ipynb", own_notebook="mine.ipynb") as session:
            await session.ask("Merge the imports.")
            write(path, ["import os, re", "import json"])
            editor = session._state.feature(NotebookEditing).editor
            with pytest.raises(KernelAgentError, match=r"Cell 2 has changed.*deletions still wait"):
                await editor.settle(None, accepted=True)
            outdated, deletion = editor.draft.pending
            assert deletion.after is None
            await editor.settle([outdated.id], accepted=False)
            assert "undone: 1 cell, and the waiting change to 1" in (await session.undo()).summary

    asyncio.run(review())
    assert sources(path) == ["import os, re", "import json"]
