"""A cell that makes many files is checked, recorded and undone as one that makes a few."""

import hashlib
import os
import subprocess
import sys
import time

import pytest

from kernel_agent import Session
from kernel_agent.events import CellFinished
from kernel_agent.features.undo import copying
from kernel_agent.runtime.effects.fanotify import CHANGES, Fanotify
from tests.features.permissions.driving import statuses, turn
from tests.features.undo.support import disk
from tests.features.undo.test_files_writers import WAIT, meanwhile
from tests.scripted import run, say
from tests.support import cells, cli, environment, ours, read_valid

MANY = """\
import os, sys
def many(folder, count=30):
    os.makedirs(folder, exist_ok=True)
    for number in range(count):
        with open(f'{folder}/{number}.txt', 'w') as file: file.write(str(number))
    return len(sys.modules['_kernel_agent.new_files'].waiting)
def write(*parts):
    open(os.path.join(*parts), 'w').close()
"""


@pytest.fixture
def session(work, model, configure):
    configure("[safety]\nforbidden = ['a/secret', 'private']")
    (work / "private").mkdir()
    with Session("session.ipynb", mode="build", sandbox="off") as opened:
        opened.run(MANY)
        yield opened


def test_the_guard_still_refuses_within_an_accepted_folder(work, model, session):
    (work / "b").mkdir()
    (work / "b/link").symlink_to("../private/file")
    results = turn(
        session,
        model,
        "assert many('a'); write('a', 'sec' + 'ret')",
        "assert many('b'); write('b', 'link')",
        "assert many('c'); write('c', 'kernel-agent' + '.toml')",
        "assert many('d'); os.rename('d', 'e'); os.symlink('pri' + 'vate', 'd'); write('d', 'x')",
    )
    assert statuses(results) == ["refused"] * 4
    assert all((work / folder / "29.txt").exists() for folder in "abce")  # Each cell did run.
    assert not {"secret", "kernel-agent.toml"} & {path.name for path in work.glob("*/*")}
    assert os.listdir(work / "private") == []


def test_a_folder_that_another_program_replaces_is_checked_again(work, model, session, tmp_path):
    def replace():
        (work / "a").rename(work / "moved")
        (work / "a").symlink_to("private")

    # The signal is a file whose folder is there already, so that no event ends the batch.
    wait = WAIT.replace("import os, time", "import time").replace("\n", "; ", 1)
    with meanwhile(tmp_path, replace, wait) as code:
        body = "".join(f"    {line}\n" for line in code.splitlines())
        cell = f"def go():\n    assert many('a')\n{body}    write('a', 'x')\ngo()"
        assert statuses(turn(session, model, cell)) == ["refused"]
    assert os.listdir(work / "private") == []


def test_a_pattern_is_checked_for_each_name(work, model, configure):
    configure("[safety]\nforbidden = ['*.pem']")
    with Session(mode="auto", sandbox="off") as session:
        results = turn(session, model, MANY, "many('a'); write('a', 'key.p' + 'em')")
    assert statuses(results) == ["ok", "refused"]
    assert not (work / "a/key.pem").exists()


def test_the_files_are_the_sessions_own_to_delete(work, model, session):
    code = "assert many('.'); [os.remove(f'{n}.txt') for n in range(30)]"
    assert statuses(turn(session, model, code)) == ["ok"]


def test_the_record_and_the_undo_are_whole(work, model, session):
    (work / "notes.txt").write_text("mine")
    before = disk(work)
    first = "assert many('a', 300); open('a/299.txt').read(); write('notes.txt')"
    model.script(run(first), run("open('a/250.txt', 'w').write('again')"), say("Done."))
    session.ask("Go.")
    after, recorded = disk(work), ours(cells(session.path)[-2])
    assert len(recorded["effects"]["files_written"]) == 301
    assert "files_read" not in recorded["effects"]
    assert recorded["provenance"]["files"]["a/250.txt"] == hashlib.sha256(b"250").hexdigest()
    assert not [item for item in session.undo().not_restored if item.kind == "file"]
    assert disk(work) == before
    session.redo()
    assert disk(work) == after


def test_a_cell_that_is_refused_half_way_is_undone(work, model, session):
    (work / "notes.txt").write_text("mine")
    before = disk(work)
    results = turn(session, model, "write('notes.txt'); many('a'); write('a', 'sec' + 'ret')")
    assert statuses(results) == ["refused"]
    assert "-mine" in session.command("/diff").text
    after = disk(work)
    session.undo()
    assert disk(work) == before
    session.redo()
    assert disk(work) == after
    assert "refused" in [ours(cell).get("status") for cell in read_valid(session.path).cells]


def test_files_that_are_overwritten_before_they_are_copied_are_undone_in_any_grouping(
    work, model, session, monkeypatch
):
    monkeypatch.setattr(copying, "_IDLE_SECONDS", 1000)
    before = disk(work)
    turn(session, model, "many('a', 1100)")
    turn(session, model, "for n in range(1100): write('a', f'{n}.txt')")
    if Fanotify(CHANGES).works:  # The kernel read them only to copy them.
        assert "files_read" not in ours(cells(session.path)[-1])["effects"]
    session.undo()
    assert (work / "a/999.txt").read_text() == "999"
    session.redo()
    session.undo(2)
    assert disk(work) == before
    session.redo()
    session.undo()
    session.undo()
    assert disk(work) == before


def test_a_kill_just_after_the_cell_loses_no_record(work, model):
    program = """\
import os
from kernel_agent import Session
from kernel_agent.events import CellFinished
session = Session('session.ipynb', mode='auto')
session.subscribe(lambda event: isinstance(event, CellFinished) and os._exit(9))
session.ask('Go.')
"""
    model.script(run(MANY + "many('a', 300)"))
    assert subprocess.run([sys.executable, "-c", program], env=environment()).returncode == 9
    assert len(os.listdir(work / "a")) == 300
    assert "Removed: a/" in cli("undo", "session.ipynb").stdout
    assert not (work / "a").exists()


def test_an_edit_just_after_the_cell_is_not_hashed_as_its_work(work, model, session):
    def edit(event):
        if isinstance(event, CellFinished):
            ended = time.time_ns()
            while (work / "a/0.txt").stat().st_mtime_ns <= ended:  # Its clock is coarser.
                (work / "a/0.txt").write_text("mine")

    session.subscribe(edit)
    turn(session, model, "many('a', 150)")
    assert ours(cells(session.path)[-1])["provenance"]["files"]["a/0.txt"] == "0:0"


def test_a_replay_does_not_pass_over_what_a_refused_cell_changed(work, model, session):
    turn(session, model, "rt.write('notes.txt', 'old')")
    turn(session, model, "rt.write('notes.txt', 'new'); write('pri' + 'vate', 'x')")
    session.close()
    done = cli("replay", "session.ipynb")
    assert (done.returncode, "notes.txt" in done.stdout) == (1, True)
