"""Only the cell's own writes are credited to it and taken back."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from kernel_agent import Session
from tests.features.undo.support import disk, redo_files, turn, undo_files
from tests.gateways import live_kernel
from tests.support import cells, ours

WAIT = """\
import os, time
open({begun!r}, 'w').close()
while not os.path.exists({done!r}): time.sleep(0.005)
"""
WAIT_IN_SHELL = "!touch {begun}; until [ -e {done} ]; do sleep 0.01; done\n"
NO_FANOTIFY = """\
import sys
for writers in sys.modules['_kernel_agent.effects.writers']._by_root.values():
    writers._events._descriptor = -1
"""


@contextmanager
def meanwhile(tmp_path, act, code=WAIT):
    """Yields code that waits while this process, as another program would, calls `act`."""
    begun, done = (tmp_path / f"{name}-{time.time_ns()}" for name in ("begun", "done"))
    is_over = threading.Event()

    def work():
        while not begun.exists() and not is_over.wait(0.005):
            pass
        try:
            act()
        finally:
            done.touch()

    (thread := threading.Thread(target=work)).start()
    try:
        yield code.format(begun=str(begun), done=str(done))
    finally:
        is_over.set()
        thread.join()


def fill(work, *names):
    for name in names:
        (work / name).write_text(f"start of {name}\n")


def persons_work(work):
    (work / "mine.ipynb").write_text("saved")
    (work / "note.txt").write_text("new")
    (work / "Untitled.ipynb").rename(work / "Named.ipynb")
    (work / "scrap").unlink()


@pytest.fixture
def session(work, model, tmp_path):
    with Session("session.ipynb", mode="auto", allow_write=[str(tmp_path)]) as opened:
        yield opened


@pytest.mark.parametrize("wait", [WAIT, WAIT_IN_SHELL], ids=["python", "shell"])
def test_what_a_person_saves_during_a_cell_is_not_the_cells(session, model, work, tmp_path, wait):
    fill(work, "mine.ipynb", "Untitled.ipynb", "scrap", "edited")
    with meanwhile(tmp_path, lambda: persons_work(work), wait) as code:
        turn(session, model, code + "!sed -i s/start/agent/ edit*")
    meta = ours(cells(session.path)[-1])
    assert [p for p in meta["effects"]["files_written"] if not os.path.isabs(p)] == ["edited"]
    assert ("files_deleted" in meta["effects"], list(meta["diffs"])) == (False, ["edited"])
    expected = disk(work) | {"edited": (disk(work)["edited"][0], b"start of edited\n")}
    done = undo_files(session)
    assert (done.restored, done.removed, done.left, done.uncertain) == (["edited"], [], {}, {})
    assert disk(work) == expected


WRITER = """\
import itertools, os, time
for n in itertools.count():
    with open('theirs.log', 'a') as log: log.write('line')
    with open(f'data/theirs-{n % 50}.part', 'w') as file: file.write(str(n))
    os.replace(file.name, f'data/theirs-{n}')
    if not n: print(flush=True)
    time.sleep(0.004)
"""
LIBRARIES_AND_PROGRAMS = """\
import duckdb, multiprocessing, os, polars, pyarrow.parquet, sqlite3, subprocess
def name(n): return f'data/{n}'
frame = polars.DataFrame({'a': [1, 2]})
frame.write_parquet(name(0))
pyarrow.parquet.write_table(frame.to_arrow(), name(1))
with duckdb.connect(name('d.duckdb')) as db: db.execute('create table t as select 1')
db = sqlite3.connect(name('s.db')); db.execute('create table t (a)'); db.close()
os.makedirs('out/deep')
frame.write_csv('out/deep/' + 'frame')
!cd data; sed -i s/start/agent/ [2]; cp -r ../out ../copy; ln -s 2 link; chmod 700 [3]; rm [4]
!git checkout -q -- .; mv out moved
os.system('echo more >> data/[5]'.replace('[5]', '5'))
with open(name(6), 'w') as out: subprocess.run(['echo', 'given'], stdout=out)
worker = multiprocessing.get_context('fork').Process(target=lambda: open(name(7), 'w').write('x'))
worker.start(); worker.join()
"""


def test_libraries_and_programs_are_undone_while_another_process_writes(session, model, work):
    (work / "data").mkdir()
    fill(work, "tracked", *(f"data/{n}" for n in range(8)))
    subprocess.run("git init -q; git add tracked; echo unstaged > tracked", shell=True, check=True)

    def agents():
        return {
            p: entry for p, entry in disk(work).items() if "theirs" not in p and ".git" not in p
        }

    before = agents()
    with subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            turn(session, model, LIBRARIES_AND_PROGRAMS)
        finally:
            writer.kill()
    meta = ours(cells(session.path)[-1])
    assert "theirs" not in json.dumps([meta["effects"]["files_written"], meta["diffs"]])
    after = disk(work)
    assert len([path for path, entry in before.items() if after.get(path) != entry]) == 9
    done = undo_files(session)
    assert (done.left, done.failed, done.uncertain) == ({}, {}, {})
    assert agents() == before
    assert {p: e for p, e in disk(work).items() if "theirs" in p} == {
        p: e for p, e in after.items() if "theirs" in p
    }
    assert redo_files(session).left == {}
    assert disk(work) == after


def test_a_file_that_both_wrote_is_left_and_named(session, model, work, tmp_path):
    names = ["python-first", "python-last", "shell-first", "shell-last"]
    fill(work, *names)

    def append():
        for name in names:
            with (work / name).open("a") as file:
                file.write("theirs\n")

    def write(when):
        return f"open('python-{when}', 'a').write('agent')\n!echo agent >> shell-{when}\n"

    with meanwhile(tmp_path, append) as wait:
        turn(session, model, write("first") + wait + write("last"))
    after = disk(work)
    done = undo_files(session)
    assert done.left == dict.fromkeys(names, "another program wrote it too while the cell ran")
    assert disk(work) == after


def test_outside_the_sandbox_a_programs_writes_are_taken_back_with_a_warning(work, model, tmp_path):
    fill(work, "mine.ipynb", "Untitled.ipynb", "scrap", "edited", "own")
    with (
        live_kernel(work) as owner,
        Session("session.ipynb", existing=owner.file, mode="auto") as session,
        meanwhile(tmp_path, lambda: persons_work(work)) as wait,
    ):
        turn(session, model, "!sed -i s/start/agent/ edit*\nopen('own', 'w').close()\n" + wait)
        done = undo_files(session)
    assert (done.restored, done.removed, done.left) == (["edited", "own"], [], {})
    assert list(done.uncertain) == ["edited"]
    assert (work / "mine.ipynb").read_text() == "saved"


def test_without_evidence_a_file_is_named_whether_it_is_taken_back_or_left(
    session, model, work, tmp_path
):
    fill(work, "mine.ipynb", "Untitled.ipynb", "scrap")
    session.run(NO_FANOTIFY)
    code = "import polars; polars.DataFrame({'a': [1]}).write_csv('named.csv')"
    code += "; open('a' * 2, 'w').close()"
    with meanwhile(tmp_path, lambda: persons_work(work)) as wait:
        turn(session, model, wait + code)
    done = undo_files(session)
    assert (sorted(done.removed), list(done.uncertain)) == (["aa", "named.csv"], ["named.csv"])
    assert sorted(done.left) == ["Named.ipynb", "Untitled.ipynb", "mine.ipynb", "note.txt", "scrap"]
    assert all("can't be told who" in reason for reason in done.left.values())
