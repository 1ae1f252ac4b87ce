import json
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernel_agent import KernelAgentError, Session
from kernel_agent.features.undo.snapshots import Snapshots, earlier_contents
from kernel_agent.notebook.cells import Role
from kernel_agent.runtime.effects import watching
from tests.gateways import live_kernel
from tests.scripted import run, say
from tests.support import cells, cli, ours, read_valid


@pytest.fixture
def session(work, model):
    with Session("session.ipynb", mode="auto") as opened:
        yield opened


def turn(session, model, *codes, prompt="Go."):
    model.script(run(*codes), say("Done."))
    session.ask(prompt)
    ran = [cell for cell in session._session._state.notebook.cells if cell.role is Role.CALL]
    assert [c.meta.view for c in ran[-len(codes) :] if c.status != "ok"] == []


def disk(root):
    def entry(path):
        if path.is_symlink():
            return os.readlink(path)
        return stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes()

    paths = (Path(top, name) for top, folders, files in os.walk(root) for name in folders + files)
    return {str(p.relative_to(root)): entry(p) for p in paths if "session.ipynb" not in p.name}


def left(result, kind):
    return {item.name: item.reason for item in result.not_restored if item.kind == kind}


START = """\
import collections, contextlib, os, pathlib, pickle, shutil, types
import numpy as np, pandas as pd
os.chdir({folder!r})
attempt = contextlib.suppress(Exception)
a = b = [1, [2]]
c = {{"list": a, "set": {{1}}, "queue": collections.deque([1])}}
d = e = pd.DataFrame({{"x": [1, 2, 3], "y": [1.5, None, 3.5], "s": list("pqr")}})
f = np.arange(6.0); g = f[1:4]
h = types.SimpleNamespace(frame=d, rng=np.random.default_rng(1))
i = pd.Series([1, 2], name="n")
globals().pop("j", None)
def poke(target, value): target[0] = value
def show(v, seen):
    if isinstance(v, (int, float, str)): return v
    if id(v) in seen: return f"alias of {{seen[id(v)]}}"
    seen[id(v)] = len(seen)
    if isinstance(v, dict): return id(v), [(k, show(x, seen)) for k, x in v.items()]
    if isinstance(v, list): return id(v), [show(x, seen) for x in v]
    if isinstance(v, types.SimpleNamespace): return id(v), show(vars(v), seen)
    if isinstance(v, np.random.Generator): return v.bit_generator.state
    return id(v), repr(v), str(getattr(v, "dtypes", ""))
def state():
    seen = {{}}
    print([(n, show(globals()[n], seen)) for n in "abcdefghij" if n in globals()], os.getcwd())
"""
NAMES = st.sampled_from("abcdefghij")
PATHS = st.sampled_from(["one", "two", "link", "new", "dir", "dir/three", "dir/sub", "new/é \n"])
ACTIONS = [
    "pathlib.Path({p!r}).write_text('{n}')",
    "open({p!r}, 'a').close(); os.truncate({p!r}, {n})",
    "os.remove({p!r})",
    "shutil.rmtree({p!r})",
    "os.makedirs({p!r})",
    "os.replace({p!r}, {q!r})",
    "os.chmod({p!r}, 0o700 + {n})",
    "os.symlink({q!r}, {p!r})",
    "shutil.copytree({p!r}, {q!r} + '2', symlinks=True)",
    "os.system('''rm -rf '{p}'; echo {n} > '{p}' ''')",
    "{v} = {w}",
    "{v} = [{n}, {w}]",
    "del {v}",
    "{v}[0] = {n}",
    "poke({v}, {n})",
    "{v} *= 2",
    "{v}.clear()",
    "a[1].append({w})",
    "c['set'].add({n}); c['queue'].appendleft({n}); c.pop('list')",
    "d.loc[1, 'x'] = {n}",
    "e.dropna(inplace=True); e.columns = list('uvw')",
    "h.frame['z'] = {n}; h.extra = h.rng.random()",
    "g += {n}",
    "f[::-1].sort()",
    "i.name = 'other'; i.index.name = 'k'",
]
ACTION = st.builds(
    str.format, st.sampled_from(ACTIONS), p=PATHS, q=PATHS, v=NAMES, w=NAMES, n=st.integers(0, 9)
)
CELL = st.lists(ACTION, min_size=3, max_size=8).map(
    lambda actions: "\n".join(f"with attempt: {action}" for action in actions)
)


def test_random_changes_then_undo_give_back_the_start(session, model, work):
    @settings(
        max_examples=int(os.environ.get("KERNEL_AGENT_TEST_EXAMPLES", 15)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(st.lists(CELL, min_size=1, max_size=3), min_size=1, max_size=3))
    def check(turns):
        folder = Path(tempfile.mkdtemp(dir=work))
        (folder / "dir" / "sub").mkdir(parents=True)
        for name in ("one", "two", "dir/three"):
            (folder / name).write_text(name)
        (folder / "link").symlink_to("one")
        assert session.run(START.format(folder=str(folder))).status == "ok"
        earlier = []
        for codes in turns:
            earlier.append((disk(folder), session.run("state()").text))
            turn(session, model, *codes)
        for expected in reversed(earlier):
            result = session.undo()
            assert left(result, "file") | left(result, "variable") == {}
            assert (disk(folder), session.run("state()").text) == expected
        shutil.rmtree(folder)

    check()


def test_a_later_process_undoes_files_turn_by_turn_and_leaves_git_alone(work, model, home):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    (work / "run.sh").write_text("first")
    (work / "run.sh").chmod(0o755)
    (work / "data.bin").write_bytes(os.urandom(3_000_000))
    git("init"), git("add", "run.sh"), git("commit", "-m", "First")
    (work / "run.sh").write_text("stashed")
    git("stash")
    (work / "run.sh").write_text("staged")
    git("add", "run.sh")
    states = [disk(work)]
    with Session("session.ipynb", mode="auto") as session:
        turn(session, model, "x = 1\n!echo 1 >> data.bin; mkdir bin; mv run.sh bin", prompt="Move.")
    states.append(disk(work))
    with Session("session.ipynb", mode="auto") as session:
        turn(session, model, "!rm -r bin; echo 2 > data.bin", prompt="Remove.")
    ids = [cell.id for cell in cells("session.ipynb")]
    before = earlier_contents(work, ids)
    assert before == {"run.sh": b"staged", "bin/run.sh": None, "data.bin": states[0]["data.bin"][1]}
    store = home / "cache" / "kernel-agent" / "undo"
    assert all(path.stat().st_mode & 0o077 == 0 for path in (store, *store.rglob("*")))

    listing = json.loads(cli("undo", "session.ipynb", "--list", "--json").stdout)
    assert [entry["prompt"] for entry in listing] == ["Remove.", "Move."]
    done = cli("undo", work / "session.ipynb", "--json", cwd=work.parent)
    assert json.loads(done.stdout)["restored"] == ["bin/", "bin/run.sh", "data.bin"]
    assert disk(work) == states[1]
    done = cli("undo", "session.ipynb")
    assert "Not undone, variable x: the kernel that ran the turn is gone" in done.stdout
    assert disk(work) == states[0]
    done = cli("undo", "session.ipynb")
    assert (done.returncode, done.stderr) == (
        1,
        "kernel-agent: There is no turn to undo in session.ipynb.\n",
    )
    assert "Cannot read" in cli("undo", "missing.ipynb").stderr


def test_undone_cells_stay_marked_and_the_model_is_told(work, model):
    with Session("session.ipynb", mode="auto", on_question=lambda _: "typed") as session:
        turn(session, model, "import os; os.mkdir('sub'); os.chdir('sub')", "name = input()")
        assert "Go." in session.command("/history").text
        assert "Variables put back: name, os" in session.command("/undo").text
        assert session.undo_history() == []
        sent = model.requests[-1].body["messages"]
        turn(session, model, "import os; assert os.path.exists('session.ipynb')")
    later = model.requests[-1].body["messages"]
    assert later[: len(sent)] == sent
    assert "The person has taken back a turn" in json.dumps(later)
    assert "has edited" not in json.dumps(later)
    marks = [(cell.cell_type, ours(cell)["status"]) for cell in cells(session.path)]
    assert marks == [("raw", "undone"), ("raw", "undone"), ("code", "ok")]
    assert "_replies = []" in read_valid(session.path).cells[0].source


def test_what_the_person_changed_is_not_overwritten(session, model, work):
    def person(name, step):
        def edit(request):
            (work / name).write_text("theirs")
            return step

        return edit

    for name in ("after", "between", "overwritten", "untouched"):
        (work / name).write_text("start")
    session.run("rebound = 1; mutated = []; plain = []")
    model.script(
        run("!for f in after between overwritten untouched made; do echo agent > $f; done"),
        person("between", run("rebound = 2; mutated.append(1); plain.append(1)")),
        person("overwritten", run("!echo again > overwritten; mkdir out")),
        say("Done."),
    )
    session.ask("Go.")
    for name in ("after", "made", "out/note"):
        (work / name).write_text("theirs")
    session.run("rebound = 3; mutated.append(2); open('cell', 'w').write('theirs')")
    result = session.undo()
    assert {name: text for name, (_, text) in disk(work).items() if text} == {
        **dict.fromkeys(["after", "between", "overwritten", "made", "out/note", "cell"], b"theirs"),
        "untouched": b"start",
    }
    assert sorted(left(result, "file")) == ["after", "between", "made", "out"]
    assert sorted(left(result, "variable")) == ["mutated", "rebound"]
    assert session.run("rebound, mutated, plain").text == "(3, [1, 2], [])"


def test_on_a_borrowed_kernel_the_owners_changes_stand(work, model):
    with live_kernel(work) as owner:
        owner.run("rebound = 1; mutated = [[]]; plain = [1]; alias = plain")
        with Session("session.ipynb", existing=owner.file, mode="auto") as session:
            turn(session, model, "rebound = 2; mutated.append(1); plain.pop(); made = {}; gone = 1")
            owner.run("rebound = 3; mutated[0].append(2); made['k'] = 1")
            turn(session, model, "plain.append(5); made['k'] = 2")
            assert session.undo().variables == ("alias", "made", "plain")
        done = cli("undo", "session.ipynb", "--existing", owner.file)
        assert "Not undone, variables made, mutated, rebound: changed since." in done.stdout
        printed = owner.run("print(rebound, mutated, alias, made, 'gone' in dir())")
        assert printed == "3 [[2], 1] [1] {'k': 1} False"


def test_what_is_past_the_limits_is_named_and_nothing_is_lost(work, model, configure, tmp_path):
    configure("[undo]\nmax_file = 1000\nmax_memory = 100_000")
    for name in ("edited", "renamed", "packed"):
        (work / name).write_text(name * 1000)
    outside = tmp_path / "outside.txt"
    with Session("session.ipynb", mode="auto", allow_write=[str(tmp_path)]) as session:
        session.run("big = bytes(200_000); small = 1; log = open('log', 'w'); items = iter([2])")
        turn(
            session,
            model,
            "!echo more >> edited; mkdir to; mv renamed to",
            f"big = small = next(items); log.write('kept'); del log; open({str(outside)!r}, 'w')",
        )
        assert (work / "log").read_text() == "kept"  # Holding on to `log` would have kept it open.
        result = session.undo()
        assert left(result, "file") == {
            str(outside): "outside the workspace",
            "edited": "no copy was kept, by the limits in [undo]",
        }
        assert sorted(left(result, "variable")) == ["big", "items", "log"]
        assert result.variables == ("small",)
        assert (work / "renamed").read_text() == "renamed" * 1000

        turn(session, model, "!gzip packed")
        assert "only copy" in left(session.undo(), "file")["packed.gz"]
        assert (work / "packed.gz").exists()


def test_big_values_come_back_too(session, model):
    session.run(
        "import numpy as np; array = np.zeros(3_000_000); numbers = list(range(100_000))\n"
        "records = [{'n': 0} for _ in range(10_000)]"
    )
    turn(
        session,
        model,
        "array.sum(), len(numbers), len(records)\n"
        "array[7] = 1; numbers.pop(0); records[-1]['n'] = 1",
    )
    result = session.undo()
    assert (result.variables, result.not_restored) == (("array", "numbers", "records"), ())
    assert session.run("int(array[7]), numbers[0], records[-1]").text == "(0, 0, {'n': 0})"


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
