"""What a turn leaves in modules and connections, where putting variables back does not reach."""

import sqlite3
from contextlib import closing

from kernel_agent import Session
from tests.features.undo.support import left, turn
from tests.support import cli


def test_what_stays_changed_in_a_module_is_named(session, model, work):
    (work / "mine.py").write_text("def f(): return 1")
    (work / "idle.py").write_text("def f(): return 1")
    session.run(
        "import decimal, duckdb, importlib, sqlite3, numpy as np, idle, mine\n"
        "from duckdb import execute; from fractions import Fraction"
    )
    expected = {
        "duckdb.sql('create table a as select 1')": ["duckdb"],
        "execute('create table b as select 1')": ["duckdb"],
        "decimal.DefaultContext.prec = 5; Fraction.extra = idle.extra = 1": [
            *("Fraction.extra", "decimal.DefaultContext", "decimal.DefaultContext.prec"),
            "idle.extra",
        ],
        "idle.extra += 1": ["idle.extra"],
        # These only share their names with the methods of something that can be closed.
        "np.copy([1]), np.shape([1]), sqlite3.Error": [],
        "for name in 'mine', 'idle', 'new': open(f'{name}.py', 'w').write('def f(): return 22')\n"
        "importlib.invalidate_caches(); importlib.reload(mine); import new": ["mine", "new"],
    }
    for code, names in expected.items():
        turn(session, model, code)
        assert sorted(left(session.undo(), "variable")) == names, code
    assert session.run("mine.f(), idle.f(), importlib.reload(mine).f()").text == "(22, 1, 1)"


def test_a_connection_that_holds_a_file_keeps_its_name(work, model):
    with closing(sqlite3.connect("old.db")) as other, Session("session.ipynb") as session:
        other.execute("create table t(a)")
        session.run("import sqlite3")
        turn(
            session, model, "n = 1; db = sqlite3.connect('new.db'); db.execute('create table t(a)')"
        )
        result = session.undo()
        assert left(result, "file") == {"new.db": "the session's kernel has it open"}
        assert (list(left(result, "variable")), result.removed_variables) == (["db"], ("n",))
        assert session.run("db.close()").status == "ok"
        session.redo()
        assert session.undo().removed == ("new.db",)

        turn(session, model, "c = sqlite3.connect('old.db'); c.execute('insert into t values (1)')")
        assert list(left(session.undo(), "variable")) == ["c"]
        assert session.run("c.close()").status == "ok"
        other.execute("insert into t values (2)")
        assert other.execute("select * from t").fetchall() == [(2,)]


def test_an_undo_in_a_moved_workspace_says_how_to_get_the_files_back(work, model):
    with Session("session.ipynb") as session:
        turn(session, model, "open('made', 'w').close()")
    moved = work.rename(work.with_name("moved"))
    assert "move it back, redo, and undo again" in cli("undo", "session.ipynb").stdout
    moved.rename(work)
    cli("redo", "session.ipynb")
    assert "Removed: made" in cli("undo", "session.ipynb").stdout
