import os

import pytest

from kernel_agent import KernelAgentError, Session
from kernel_agent.features.undo.snapshots import Snapshots
from kernel_agent.runtime.effects import watching
from tests.features.undo.support import disk, left, turn
from tests.scripted import run, say


def test_what_the_person_changed_is_not_overwritten(session, model, work):
    def person(name, step):
        def edit(request):
            (work / name).write_text("theirs")
            return step

        return edit

    for name in ("after", "between", "overwritten", "untouched"):
        (work / name).write_text("start")
    model.script(
        run("!for f in after between overwritten untouched made; do echo agent > $f; done"),
        person("between", run("pass")),
        person("overwritten", run("!echo again > overwritten; mkdir out")),
        say("Done."),
    )
    session.ask("Go.")
    for name in ("after", "made", "out/note"):
        (work / name).write_text("theirs")
    session.run("open('cell', 'w').write('theirs')")
    result = session.undo()
    assert {name: text for name, (_, text) in disk(work).items() if text} == {
        **dict.fromkeys(["after", "between", "overwritten", "made", "out/note", "cell"], b"theirs"),
        "untouched": b"start",
    }
    named = left(result, "file")
    assert sorted(named) == ["after", "between", "made", "out", "overwritten"]
    assert "back as someone else left it between two cells" in named["overwritten"]


def test_what_is_past_the_limits_is_named_and_nothing_is_lost(work, model, configure, tmp_path):
    configure("[undo]\nmax_file = 1000")
    for name in ("edited", "renamed", "packed"):
        (work / name).write_text(name * 1000)
    outside = tmp_path / "outside.txt"
    with Session("session.ipynb", mode="auto", allow_write=[str(tmp_path)]) as session:
        turn(
            session,
            model,
            "!echo more >> edited; mkdir to; mv renamed to",
            f"open({str(outside)!r}, 'w')",
        )
        result = session.undo()
        assert left(result, "file") == {
            str(outside): "outside the workspace",
            "edited": "no copy was kept, by the limits in [undo]",
            "renamed": "it has its old name again, but had no earlier hash to be compared with",
        }
        assert (work / "renamed").read_text() == "renamed" * 1000

        turn(session, model, "!gzip packed")
        assert "only copy" in left(session.undo(), "file")["packed.gz"]
        assert (work / "packed.gz").exists()


def test_open_sqlite_connections_see_the_undo(session, model, work):
    session.run(
        "import sqlite3\n"
        "plain, logged = sqlite3.connect('plain.db'), sqlite3.connect('logged.db')\n"
        "logged.execute('PRAGMA journal_mode = WAL')\n"
        "def add(n, *to):\n"
        "    for db in to: db.executescript(f'INSERT INTO t VALUES ({n})')\n"
        "def rows(*of): return [[n for n, in db.execute('SELECT * FROM t')] for db in of]\n"
        "for db in plain, logged: db.execute('CREATE TABLE t (n)')\n"
        "add(1, plain, logged)"
    )
    before = (work / "plain.db").read_bytes()
    turn(session, model, "add(2, plain, logged)", "!mkdir out; touch out/a out/b")
    result = session.undo()
    assert (result.restored, left(result, "file")) == (("logged.db", "plain.db"), {})
    assert "\nRemoved: out/\n" in result.summary
    assert (work / "plain.db").read_bytes() == before
    session.run("others = [*map(sqlite3.connect, ['plain.db', 'logged.db'])]; add(3, *others)")
    session.run("add(4, plain, logged)")
    assert session.run("rows(plain, logged, *others)").text == str([[1, 3, 4]] * 4)

    turn(session, model, "rows(plain, logged)")
    assert left(session.undo(), "file") == {}

    turn(session, model, "for db in others: add(5, db); db.execute('INSERT INTO t VALUES (6)')")
    why = "a connection has a transaction open on it"
    assert left(session.undo(), "file") == {"logged.db": why, "plain.db": why}
    session.run("for db in others: db.commit()")
    assert session.run("rows(plain, logged)").text == str([[1, 3, 4, 5, 6]] * 2)


def test_files_come_back_after_the_kernel_dies(session, model, work):
    (work / "notes").write_text("start")
    model.script(run("x = 1", "import os; open('notes', 'w').close(); os._exit(1)"), say("Oh."))
    session.ask("Go.")
    result = session.undo()
    assert (work / "notes").read_text() == "start"
    assert "kernel that ran the turn is gone" in left(result, "variable")["x"]
    assert len(left(result, "cell")) == 1


def test_old_copies_are_pruned_to_the_budget(work, model, configure, home):
    configure("[undo]\nmax_disk = 2_000_000")
    store = home / "cache" / "kernel-agent" / "undo"
    (abandoned := store / "abandoned").mkdir(parents=True)
    (abandoned / "index.db").touch()
    os.utime(abandoned / "index.db", (0, 0))
    with Session("session.ipynb", mode="auto") as session:
        for number in range(10):
            turn(session, model, f"open('data', 'wb').write(bytes([{number}]) * 400_000)")
        assert sum(path.stat().st_size for path in store.rglob("*")) < 2_100_000
        assert not abandoned.exists()
        session.undo()
        assert (work / "data").read_bytes()[0] == 8
        results = [session.undo() for _ in range(9)]
        assert left(results[-1], "file") == {"data": "no copy was kept"}
        with pytest.raises(KernelAgentError, match="no turn to undo"):
            session.undo()


def test_a_huge_home_folder_is_watched_in_part(work, model, monkeypatch, configure):
    configure('[safety]\nforbidden = ["private"]')
    monkeypatch.setenv("HOME", str(work))
    monkeypatch.setattr(watching, "WATCHED_ENTRIES", 20)
    for folder, count in ((".aws", 1), ("private", 1), ("huge", 30), ("small", 1)):
        (work / folder).mkdir()
        for number in range(count):
            (work / folder / str(number)).write_text("start")
    with Session("session.ipynb", mode="auto", sandbox="off") as session:
        turn(session, model, "for f in ('huge/0', 'small/0'): open(f, 'w').write('agent')")
        assert left(session.undo(), "file") == {"huge/0": "no copy was kept"}
        assert (work / "small" / "0").read_text() == "start"
        assert list(Snapshots(work).files()) == ["small/0"]


def test_an_unusable_cache_costs_only_the_undo(work, model, home):
    (home / "cache" / "kernel-agent").mkdir(parents=True)
    (home / "cache" / "kernel-agent" / "undo").write_text("not a folder")
    with Session("session.ipynb", mode="auto") as session:
        events = []
        session.subscribe(events.append)
        turn(session, model, "open('made', 'w').close()")
        assert sum("can't be undone" in getattr(event, "text", "") for event in events) == 1
        assert left(session.undo(), "file") == {"made": "no copy was kept"}
