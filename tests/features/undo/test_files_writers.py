"""Only the cell's own writes are credited to it and taken back.

Each test runs with the system's file events, where it grants them, and without them.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from kernel_agent import Session
from kernel_agent.features.undo import plan
from kernel_agent.runtime.effects.fanotify import CHANGES, Fanotify
from tests.features.undo.support import disk, redo_files, turn, undo_files
from tests.scripted import run, say
from tests.support import cells, ours

WAIT = """\
import os, time
open({begun!r}, 'w').close()
while not os.path.exists({done!r}): time.sleep(0.005)
"""
REFUSE_FANOTIFY = """\
import sys
for origins in sys.modules['_kernel_agent.effects.writers']._origins_by_root.values():
    origins._events._descriptor = origins._reads._descriptor = -1
"""
UNKNOWN = "it changed while a cell ran, but it can't be told who wrote it"
PERSONS_FILES = ["Named.ipynb", "Untitled.ipynb", "mine.ipynb", "note.txt", "scrap"]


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


@pytest.fixture(params=["fanotify if granted", "neither fanotify nor sandbox"])
def session(request, work, model, tmp_path):
    is_bare = request.param.startswith("neither")
    options = {"sandbox": "off"} if is_bare else {}
    with Session("session.ipynb", mode="auto", allow_write=[str(tmp_path)], **options) as opened:
        if is_bare:
            opened.run(REFUSE_FANOTIFY)
        yield opened


@pytest.fixture
def sees_writers(request, session, work):
    is_bare = request.node.callspec.params["session"].startswith("neither")
    return not is_bare and Fanotify(CHANGES).add(str(work), "")


def last_cell(session):
    return ours(cells(session.path)[-1])


def written(session):
    return [p for p in last_cell(session)["effects"]["files_written"] if not os.path.isabs(p)]


def read(session):
    return [p for p in last_cell(session)["effects"]["files_read"] if not os.path.isabs(p)]


def test_what_a_person_saves_during_a_cell_is_not_the_cells(
    session, sees_writers, model, work, tmp_path
):
    fill(work, "mine.ipynb", "Untitled.ipynb", "scrap", "edited", "own")
    before = disk(work)
    with meanwhile(tmp_path, lambda: persons_work(work)) as wait:
        turn(session, model, wait + "open('own', 'w').close()")
    meta = last_cell(session)
    assert (written(session), list(meta["diffs"])) == (["own"], ["own"])
    assert "files_deleted" not in meta["effects"]
    expected = disk(work) | {"own": before["own"]}
    done = undo_files(session)
    assert (done.restored, done.removed, done.uncertain) == (["own"], [], {})
    assert done.left == ({} if sees_writers else dict.fromkeys(PERSONS_FILES, UNKNOWN))
    assert disk(work) == expected


def test_what_another_program_reads_during_a_cell_is_no_input(
    session, sees_writers, model, work, tmp_path
):
    fill(work, "theirs", "both", "by_c", "by_program")

    def index():
        for name in ("theirs", "both"):
            (work / name).read_text()

    in_c = "import ctypes; c = ctypes.CDLL(None); c.close(c.open({!r}, 0))\n".format
    with meanwhile(tmp_path, index) as wait:
        turn(session, model, wait + in_c(b"both") + in_c(b"by_c") + "rt.log('Read.')")
    assert read(session) == ["both", "by_c", *([] if sees_writers else ["theirs"])]
    in_fork = f"if not os.fork():\n    {in_c(b'by_program')}    os._exit(0)\nos.wait()"
    for code in ("!cat by_program", in_fork):
        turn(session, model, code)
        assert read(session) == ["by_program"]


def test_a_save_during_a_simple_command_is_not_in_the_cells_record(session, model, work, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def save():
        (work / "note.md").write_text("new")
        pipe.write_text("agent")

    with meanwhile(tmp_path, save, f"!touch {{begun}}; cat {pipe} > out") as code:
        turn(session, model, code)
    assert written(session) == ["out"]
    done = undo_files(session)
    assert (done.removed, done.left) == (["out"], {"note.md": UNKNOWN})


def test_a_programs_writes_are_judged_by_its_command_line(session, model, work, tmp_path):
    fill(work, "mine.ipynb", "Untitled.ipynb", "scrap", "edited", "input", "report")
    before = disk(work)

    def edit_input_too():
        persons_work(work)
        (work / "input").write_text("theirs")

    with meanwhile(tmp_path, edit_input_too) as wait:
        (work / "job.py").write_text(
            f"open('input').read()\n{wait}for name in ('report', str(6 * 7)): open(name, 'w')"
        )
        turn(session, model, f"!sed -i s/start/agent/ edit*; {sys.executable} job.py")
    meta, after = last_cell(session), disk(work)
    assert sorted(meta["diffs"]) == ["edited", "report"]
    assert meta["effects"]["writer_unknown"] == ["42", "input", "note.txt", "scrap"]
    assert meta["changes"].endswith("; may have changed 42, input, note.txt and 1 more")
    done = undo_files(session)
    assert (done.restored, list(done.uncertain)) == (["edited", "report"], ["report"])
    assert done.left == dict.fromkeys(["42", "input", *PERSONS_FILES], UNKNOWN)
    assert done.unattributed == done.left.keys()
    assert disk(work) == after | {name: before[name] for name in done.restored}

    redo_files(session)
    assert undo_files(session, all_files=True).left == {}
    assert disk(work) == before | {"job.py": after["job.py"]}
    redo_files(session)
    assert disk(work) == after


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
import duckdb, os, polars, sqlite3, subprocess
def name(n): return f'data/{n}'
frame, first = polars.DataFrame({'a': [1, 2]}), name(0)
frame.write_parquet(first)
frame.write_csv(name(1))
with duckdb.connect('data/d.duckdb') as db: db.execute('create table t as select 1')
db = sqlite3.connect(name('s.db')); db.execute('create table t (a)'); db.close()
os.makedirs('out/deep')
frame.write_csv('out/deep/frame')
!cd data; sed -i s/start/agent/ [2]; cp -r ../out ../copy; ln -s 2 link; chmod 700 [3]; rm [4]
!mv out moved; mv loose data; for f in a b; do echo > $f; done
os.system('echo more >> ' + name(5))
with open(name(6), 'w') as out: subprocess.run(['echo', 'given'], stdout=out)
subprocess.run(['gzip', name(7)])
"""


def test_libraries_and_programs_are_undone_while_another_process_writes(
    session, sees_writers, model, work
):
    (work / "data").mkdir()
    fill(work, "loose", *(f"data/{n}" for n in range(8)))
    before = disk(work)
    with subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            turn(session, model, LIBRARIES_AND_PROGRAMS)
        finally:
            writer.kill()
    meta, after = last_cell(session), disk(work)
    credited = set(written(session)) - set(meta["effects"].get("writer_unknown", ()))
    assert "theirs" not in json.dumps([*credited, *meta["diffs"]])
    assert len([path for path, entry in before.items() if after.get(path) != entry]) == 9
    done = undo_files(session)
    # Only the system's events can tell that polars wrote a file whose name the cell computed.
    unknown = [] if sees_writers else ["data/1"]
    assert ([path for path in done.left if "theirs" not in path], done.failed) == (unknown, {})
    assert disk(work) == before | {p: e for p, e in after.items() if "theirs" in p or p in unknown}
    assert redo_files(session).left == {}
    assert disk(work) == after


def test_a_file_that_both_wrote_is_left_and_named(session, model, work, tmp_path):
    names = ["python-first", "python-last", "shell-first"]
    fill(work, *names)

    def append():
        time.sleep(0.02)  # Longer than a tick of the clock that stamps files.
        for name in names:
            with (work / name).open("a") as file:
                file.write("theirs\n")

    first = "open('python-first', 'a').write('agent')\n!echo agent >> shell-first\n"
    with meanwhile(tmp_path, append) as wait:
        turn(session, model, first + wait + "open('python-last', 'a').write('agent')")
    after = disk(work)
    done = undo_files(session)
    assert done.left == dict.fromkeys(names, "another program wrote it too while the cell ran")
    assert disk(work) == after


def test_a_session_that_is_renamed_during_a_cell_stays(session, model, work, tmp_path):
    with meanwhile(tmp_path, lambda: session.path.rename(work / "Renamed.ipynb")) as wait:
        turn(session, model, wait, "%%bash\necho made > made")
    done = undo_files(session)
    assert (done.removed, done.left, done.uncertain) == (["made"], {}, {})
    assert (work / "Renamed.ipynb").exists()


def test_what_a_worker_process_writes_is_named(session, model, work):
    turn(
        session,
        model,
        "import multiprocessing\n"
        "worker = multiprocessing.get_context('fork').Process(target=lambda: open(str(7), 'w'))\n"
        "worker.start(); worker.join()",
    )
    assert (written(session), undo_files(session).left) == (["7"], {"7": UNKNOWN})


def test_what_a_helper_or_a_subagent_writes_for_a_cell_is_the_cells(work, model, install):
    install(
        "notes",
        """
        class It(Plugin):
            @helper
            def save(self, name: str) -> None:
                for each in (name, "index"):
                    (self.host.cwd / each).write_text("helper")
        """,
    )
    model.script(
        run("rt.notes.save('named')", "rt.agent('Write.')"),
        run("open(str(7), 'w').close()"),
        say("Written."),
        say("Done."),
    )
    with Session("session.ipynb", mode="auto") as session:
        session.ask("Go.")
        done = undo_files(session)
    assert (sorted(done.removed), list(done.uncertain)) == (["7", "named"], ["named"])
    assert done.left == {"index": UNKNOWN}


def test_writes_around_the_rename_of_their_folder_are_the_cells_own(session, model, work):
    (work / "a").mkdir()
    fill(work, "a/first", "a/second")
    before = disk(work)
    code = "import os\nrt.write('a/first', '1')\nos.rename('a', 'b')\nrt.write('b/second', '2')"
    turn(session, model, code)
    session.undo()
    assert disk(work) == before


def test_files_that_one_turn_made_and_a_later_one_moved_are_removed(
    session, model, work, monkeypatch
):
    monkeypatch.setattr(plan, "_CLOCK_SLACK_SECONDS", 0)  # As if the second turn came much later.
    before = disk(work)
    turn(session, model, "import os; os.mkdir('a'); rt.write('a/made', '1')")
    turn(session, model, "os.rename('a', 'b')")
    session.undo(2)
    assert disk(work) == before
