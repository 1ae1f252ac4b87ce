"""Undo loses nothing, and says what it could not do."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb

from kernel_agent import Session
from kernel_agent.features.undo import baseline
from kernel_agent.features.undo.snapshots import earlier_contents, home
from kernel_agent.runtime.effects import watching
from tests.features.undo.support import disk, redo_files, turn, undo_files
from tests.support import cells, ours

UNDO_UNDER_A_LIMIT = """\
import pathlib, resource, sys
from kernel_agent.features.undo.restoring import undo
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
print(undo([pathlib.Path.cwd()], sys.argv[1:], (), str).failed)
"""


def last_effects(session):
    return ours(cells(session.path)[-1])["effects"]


def test_redo_brings_back_files_of_any_size_again_and_again(work, model, configure):
    configure("[undo]\nmax_file = 1000")
    (work / "small").write_text("start")
    (work / "large").write_text("large" * 1000)
    before = disk(work)
    with Session("session.ipynb", mode="auto") as session:
        turn(
            session,
            model,
            "!mkdir out; head -c 400000 /dev/urandom | tee out/new > small; echo 1 >> small",
            "!mv large out; ln -s small link",
        )
        after, inode = disk(work), (work / "out" / "new").stat().st_ino
        for _ in range(2):
            done = undo_files(session)
            assert (done.left, done.failed, disk(work)) == ({}, {}, before)
            assert list(done.uncertain) == ["large"]
            assert inode in [path.stat().st_ino for path in home().glob("*/kept/*")]
            done = redo_files(session)
            assert (done.left, done.failed, disk(work)) == ({}, {}, after)
        undo_files(session)
        (work / "small").write_text("theirs")
        assert redo_files(session).left == {"small": "changed since"}


def test_a_restore_that_fails_changes_nothing_and_can_be_tried_again(session, model, work):
    for name in ("edited", "renamed"):
        (work / name).write_bytes(os.urandom(300_000))
    before = disk(work)
    turn(session, model, "!echo 1 > edited; mv renamed new")
    after = disk(work)
    command = [sys.executable, "-B", "-c", UNDO_UNDER_A_LIMIT, cells(session.path)[-1].id]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed == "{'edited': 'File too large', 'renamed': 'File too large'}\n"
    assert disk(work) == after
    done = undo_files(session)
    assert (done.restored, done.removed, done.failed) == (["edited", "renamed"], ["new"], {})
    assert disk(work) == before


def test_a_redo_brings_back_what_a_failed_undo_had_taken(session, model, work):
    (work / "large").write_bytes(os.urandom(300_000))
    (work / "small").write_text("mine")
    turn(session, model, "!echo 1 > large; echo 2 > small")
    after = disk(work)
    command = [sys.executable, "-B", "-c", UNDO_UNDER_A_LIMIT, cells(session.path)[-1].id]
    subprocess.run(command, check=True, capture_output=True)
    assert (work / "small").read_text() == "mine"
    turn(session, model, "x = 1")
    session.undo(to=2)
    session.redo()
    assert disk(work) == after


def test_a_damaged_copy_is_not_restored(session, model, work):
    (work / "data").write_bytes(os.urandom(300_000))
    turn(session, model, "!echo 1 > data")
    (copy,) = home().glob("*/" + "?" * 64)
    copy.write_bytes(os.urandom(300_000))
    done = undo_files(session)
    assert (done.restored, list(done.left), (work / "data").read_text()) == ([], ["data"], "1\n")


def test_nothing_is_swapped_under_an_open_database(session, model, work):
    session.run(
        "import duckdb, os; db = duckdb.connect('a.duckdb')\n"
        "db.execute('create table t (n int); checkpoint')"
    )
    turn(session, model, "db.execute('insert into t values (1)'); open('other', 'w').close()")
    done = undo_files(session)
    assert (done.removed, list(done.left)) == (["other"], ["a.duckdb.wal"])
    assert done.left["a.duckdb.wal"].endswith(" open")
    session.run("db.execute('insert into t values (2)'); os._exit(1)")
    with duckdb.connect("a.duckdb") as db:
        assert db.execute("select n from t").fetchall() == [(1,), (2,)]


def test_a_logged_sqlite_database_is_undone_and_redone_in_place(session, model):
    session.run(
        "import sqlite3; db = sqlite3.connect('a.db')\n"
        "db.executescript('PRAGMA journal_mode = WAL; CREATE TABLE t (n)')"
    )
    turn(session, model, "db.executescript('INSERT INTO t VALUES (1)')")
    state = session._session._state
    for action, rows in [(undo_files, "[]"), (redo_files, "[(1,)]"), (undo_files, "[]")]:
        done = action(session)
        assert (done.restored, done.left, done.failed) == (["a.db"], {}, {})
        query = (
            "import sqlite3; print(sqlite3.connect('a.db').execute('SELECT * FROM t').fetchall())"
        )
        seen = subprocess.run([sys.executable, "-c", query], capture_output=True, cwd=state.cwd)
        assert seen.stdout.decode().strip() == rows
    assert session.run("db.execute('SELECT * FROM t').fetchall()").text == "[]"


def test_rows_that_have_left_the_log_are_restored_or_named(session, model, work):
    session.run(
        "import duckdb, sqlite3\n"
        "lite, duck = sqlite3.connect('a.db'), duckdb.connect('a.duckdb')\n"
        "lite.executescript('PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1 n')\n"
        "duck.execute('CREATE TABLE t AS SELECT 1 n; CHECKPOINT')"
    )
    turn(session, model, "lite.executescript('DELETE FROM t'); duck.execute('DELETE FROM t')")
    session.run("import time; time.sleep(0.02)  # Past a tick of the files' clock.")
    session.run("lite.close(); duck.close()")
    summary = session.undo().summary
    assert "Restored: a.db\n" in summary
    assert "Not undone, file a.duckdb: the changes were in its write-ahead log" in summary
    with closing(sqlite3.connect(work / "a.db")) as db:
        assert db.execute("SELECT n FROM t").fetchall() == [(1,)]


def test_another_programs_connection_keeps_no_undone_rows(session, model, work):
    def rows(db):
        return [n for (n,) in db.execute("SELECT n FROM t")]

    insert = "import sqlite3; sqlite3.connect('a.db').executescript('INSERT INTO t VALUES ({})')"
    with closing(sqlite3.connect(work / "a.db")) as browser:
        browser.execute("CREATE TABLE t (n)")
        turn(session, model, insert.format(1))
        turn(session, model, insert.format(2))
        assert rows(browser) == [1, 2]
        assert [session.undo().restored for _ in range(2)] == [("a.db",)] * 2
        # Had the counter in the header been set back, it would now be as the browser last saw it.
        session.run(f"{insert.format(3)}\n{insert.format(4)}")
        assert rows(browser) == [3, 4]


def test_a_file_that_is_only_being_read_is_restored(session, model, work):
    (work / "notes").write_text("start")
    turn(session, model, "open('notes', 'w').write('agent'); reader = open('notes')")
    assert (undo_files(session).restored, (work / "notes").read_text()) == (["notes"], "start")


def test_an_append_that_is_not_flushed_is_named(session, model, work):
    (work / "log").write_text("start")
    turn(session, model, "file = open('log', 'a'); file.write('more')")
    assert "not yet flushed" in undo_files(session).left["log"]
    turn(session, model, "file.write('again')")
    assert "not yet flushed" in undo_files(session).left["log"]
    assert (work / "log").read_text() == "start"
    (work / "rows").touch()
    turn(session, model, "import csv; writer = csv.writer(open('rows', 'a')); writer.writerow('a')")
    assert "not yet flushed" in undo_files(session).left["rows"]
    (work / "cells").write_text("start")
    turn(
        session, model, "import mmap\nwith open('cells', 'r+b') as f: m = mmap.mmap(f.fileno(), 0)"
    )
    assert "mapped" in undo_files(session).left["cells"]


def test_all_names_of_a_hard_linked_file_come_back(work, model, tmp_path):
    (work / "one").write_text("start")
    os.link(work / "one", work / "two")
    os.link(work / "one", outside := tmp_path / "outside")
    with Session("session.ipynb", mode="auto", allow_write=[str(tmp_path)]) as session:
        for name in ("one", str(outside)):
            turn(session, model, f"open({name!r}, 'w').write('agent')")
            assert {"one", "two"} <= set(last_effects(session)["files_written"])
            assert undo_files(session).restored == ["one", "two"]
            assert (outside.read_text(), outside.stat().st_nlink) == ("start", 3)
        turn(session, model, "!sed -i s/start/agent/ one")
        assert "no longer a hard link" in undo_files(session).uncertain["one"]


def test_a_commit_and_a_deleted_repository_or_environment_are_named(session, model, work):
    git = "git -C proj -c user.name=Test -c user.email=test@example.invalid"
    start = f"mkdir proj; echo 1 > proj/a; {git} init -q; {git} add a; {git} commit -qm First"
    turn(session, model, f"!{start}")
    done = undo_files(session)
    assert ([*done.commits.values()], sorted(done.left)) == (
        ["the repository's first commit stands"],
        ["proj", "proj/.git"],
    )
    redo_files(session)
    turn(session, model, "!git -C proj status")
    assert last_effects(session)["read_only_programs"] == ["git"]
    assert undo_files(session).commits == {}

    turn(session, model, f"!echo 2 > proj/a; {git} commit -qam Second")
    assert "git" not in last_effects(session).get("read_only_programs", ())
    new, old = subprocess.getoutput(f"{git} log --format=%h").split()
    assert undo_files(session).commits == {
        f"{new} (Second)": f"it stands, and `git reset --soft {old}` takes it back"
    }

    subprocess.run("cd proj; mkdir env node_modules; touch env/pyvenv.cfg", shell=True, check=True)
    shutil.copy(session.path, work / "proj" / "earlier.ipynb")
    turn(session, model, "import shutil; shutil.rmtree('proj')")
    done = undo_files(session)
    lost = [f"proj/{name}" for name in (".git", "earlier.ipynb", "env", "node_modules")]
    assert (done.restored, sorted(done.left)) == (["proj/", "proj/a"], lost)


def test_appends_to_a_large_file_store_only_what_was_added(session, model, work):
    (work / "data").write_bytes(start := os.urandom(3_000_000))
    turn(session, model, "open('data', 'ab').write(b'1')", "!printf 2 >> data")
    with (work / "data").open("ab") as file:
        file.write(b"3")
    turn(session, model, "open('data', 'ab').write(b'4')")
    assert sum(path.stat().st_size for path in home().rglob("*")) < 3_200_000
    assert earlier_contents(work, [cells(session.path)[-1].id]) == {"data": start + b"123"}
    assert undo_files(session).restored == ["data"]
    assert (work / "data").read_bytes() == start + b"123"

    for more_than_an_append in (
        "open('data', 'r+b').write(b'head'); open('data', 'ab').write(b'5')",
        "with open('data', 'ab') as file: file.truncate(0); file.write(bytes(3_100_000))",
    ):
        turn(session, model, more_than_an_append)
        edited = (work / "data").read_bytes()
        turn(session, model, "open('data', 'w').close()")
        assert undo_files(session).restored == ["data"]
        assert (work / "data").read_bytes() == edited


def test_a_cell_that_does_not_wait_for_the_copies_can_be_undone(work, model, monkeypatch):
    monkeypatch.setattr(watching, "STAMPED_AT_ONCE", 0)
    monkeypatch.setattr(baseline, "MAX_AWAITED_FILES", 0)
    monkeypatch.setattr(baseline.Baseline, "catch_up_fully", lambda *_: None)
    (work / "dir").mkdir()
    for name in ("f0", "f1", "f2", "f3", "named", "dir/a", "untouched"):
        (work / name).write_text(name)
    before = disk(work)
    with Session("session.ipynb", mode="auto") as session:
        turn(
            session,
            model,
            "import os, polars; f = lambda n: f'f{n}'; open(f(0), 'w').close(); os.remove(f(1))\n"
            "os.rename('dir', 'moved')\n!sed -i s/f/g/ f[2]\n"
            "for path in ('named', f(3)): polars.DataFrame({'a': [1]}).write_csv(path)",
        )
        done = undo_files(session)
    assert list(done.left) == ["f3"]  # No copy was in time for a library that Python can't see.
    assert disk(work) == before | {"f3": (before["f3"][0], b"a\n1\n")}
