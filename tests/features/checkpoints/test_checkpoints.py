import os
import shutil
import stat

import nbformat
import pytest

from kernel_agent import Session
from tests.gateways import TOKEN, Gateway, live_kernel
from tests.scripted import run, say
from tests.support import wait_for

STATE = """\
import collections, dataclasses, enum, functools, sqlite3, sys, threading, xml.dom.minidom
import json as j
from pathlib import Path
sys.path.append("lib")
import mine
open("log", "a").write("ran\\n")

rate = 2
def scaled(x): return x * rate
@functools.wraps(scaled)
def wrapped(x): return scaled(x)
def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step
tick = counter(); tick()
@functools.lru_cache(50)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)

@dataclasses.dataclass
class Point:
    x: int
    def big(self): return scaled(self.x)
    @functools.cached_property
    def twice(self): return 2 * self.x
class Colour(enum.Enum):
    RED = 1
class Fragile(Point):
    def __setstate__(self, state): raise ValueError("no way back")
fragile, point, red = Fragile(0), Point(3), Colour.RED

items = [1]; alias = items; holder = {"in": items}
left = [[]]; right = {"same": left[0]}
counts = collections.defaultdict(lambda: rate)
_private = "kept"
handle = open("log"); db = sqlite3.connect(":memory:"); lazy = (n for n in items)
locked = [items, threading.Lock()]
"""
CHECK = """\
rate = 10
assert (wrapped(1), point.big(), tick(), counts["new"]) == (10, 30, 2, 10)
assert type(point) is Point and issubclass(Fragile, Point) and red is Colour.RED
assert dataclasses.asdict(point) == {"x": 3}
assert (point.twice, fib(10), fib.cache_info().maxsize) == (6, 55, 50)
assert alias is items is holder["in"] and right["same"] is left[0]
assert j.dumps(mine.VALUE) == "7" and xml.dom.minidom and Path and _private == "kept"
assert not {"handle", "db", "lazy", "locked", "fragile"} & set(globals())
"""


def resume(model, path="s.ipynb", code="print(x)", **options):
    """Resume, and return what the model was told and what `code` gave."""
    model.script(run(code), say("Done."))
    with Session(path, **options) as session:
        session.ask("Go on.")
    return model.requests[-2].last, model.requests[-1].last


def checkpoints(home):
    return sorted((home / "cache" / "kernel-agent" / "checkpoints").glob("*"))


def has_manifest(home):
    return any(list(folder.glob("manifest*.json")) for folder in checkpoints(home))


@pytest.fixture
def saved(work, model):
    with Session("s.ipynb") as session:
        session.run("x = 41 + 1")
    return work / "s.ipynb"


def test_state_comes_back_without_its_side_effects(work, model, home):
    (work / "lib").mkdir()
    (work / "lib" / "mine.py").write_text("VALUE = 7")
    model.script(run(STATE), say("Ready."))
    with Session("s.ipynb") as session:
        session.ask("Set up.")
    (work / "s.ipynb").rename("renamed.ipynb")

    notice, result = resume(model, "renamed.ipynb", CHECK + "print('all there')")
    assert result.startswith("all there")
    assert (work / "log").read_text() == "ran\n"
    back, lost = notice.partition("with no cell run again: ")[2].split("Not restored: ")
    assert all(f"{name}," in back for name in ("Point", "alias", "j", "scaled", "point"))
    assert all(f"{name} (" in lost for name in ("handle", "db", "lazy", "locked", "fragile"))
    assert "no way back" in lost
    assert "are gone" not in notice
    assert "may not have run" not in notice
    [folder] = checkpoints(home)
    assert {stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())} == {0o700, 0o600}

    notice, result = resume(model, "renamed.ipynb", "print(tick(), type(point) is Point)")
    assert result.startswith("3 True")
    assert "db (Connection" in notice
    assert "may not have run" not in notice


def test_a_crash_loses_only_the_current_turn(session, model, home):
    model.script(run("x = 42"), say("Set."), run("y = 1"), run("import os; os._exit(1)"))
    model.script(run("print(x, 'y' in globals())"), say("Done."))
    session.ask("Set it.")
    # On a busy machine the save is not quick, and the next prompt would cancel it.
    wait_for(lambda: has_manifest(home))
    session.ask("Crash.")
    notice = model.requests[-2].last
    assert "with no cell run again: x." in notice
    assert "may lack their state: `y = 1`\n" in notice
    assert model.requests[-1].last.startswith("42 False")
    session.command("/restart")
    assert "NameError" in session.run("x").text


def test_large_values_are_skipped_unread_and_unchanged_ones_are_saved_once(work, model, home):
    def stored():
        return [f for folder in checkpoints(home) for f in folder.iterdir() if f.suffix == ""]

    with Session("s.ipynb") as session:
        session.run(
            "import copyreg, numpy as np, pandas as pd\n"
            "huge = pd.DataFrame(np.zeros((62_500_000, 1)), copy=False)\n"
            "nested = {'in': huge}\n"
            "table = pd.DataFrame({'a': np.arange(600_000)})\n"
            "copyreg.pickle(pd.DataFrame, lambda frame: (\n"
            "    open('pickled', 'a').write(f'{len(frame)} ') and object.__reduce_ex__(frame, 5)))"
        )
        wait_for(lambda: has_manifest(home))
        session.run("x = 1")
    assert (work / "pickled").read_text() == "600000 "
    with Session("s.ipynb") as session:
        session.run("table.loc[0, 'a'] = -5")
    notice, result = resume(model, code="print(x, len(table), table.a[0])")
    assert result.startswith("1 600000 -5")
    assert "huge (DataFrame: too large), nested (dict: too large)" in notice
    assert sum(file.stat().st_size for file in stored()) < 5e6


def test_a_copy_of_the_notebook_gets_nothing(saved, work, model):
    (work / "sent").mkdir()
    for copy in ("copy.ipynb", "sent/s.ipynb"):
        shutil.copy(saved, copy)
        notice, result = resume(model, copy, cwd=work)
        assert "NameError" in result
        assert "variables and imports are gone" in notice


def test_nothing_is_loaded_after_an_edit_to_the_cells_behind_it(saved, model):
    notebook = nbformat.read(saved, 4)
    notebook.cells[-1].source = "x = 0"
    nbformat.write(notebook, saved)
    notice, result = resume(model)
    assert "NameError" in result
    assert "have since been edited" in notice


def test_a_checkpoint_that_others_could_have_written_is_ignored(saved, model, home):
    checkpoints(home)[0].chmod(0o777)
    assert "NameError" in resume(model)[1]


def test_a_value_that_ends_the_kernel_or_is_damaged_or_secret_loses_only_itself(
    work, model, home, monkeypatch
):
    monkeypatch.setenv("DB_PASSWORD", "correct horse")
    with Session("s.ipynb") as session:
        session.run(
            "import os\nx, torn, key = 42, 'torn text', os.environ['DB_PASSWORD']\n"
            "fatal = type('Fatal', (), {'__reduce__': lambda self: (os._exit, (1,))})()"
        )
    for file in checkpoints(home)[0].iterdir():
        assert b"correct horse" not in file.read_bytes()
        file.write_bytes(file.read_bytes().replace(b"torn text", b"torn t3xt"))
    notice, result = resume(model)
    assert result.startswith("42")
    assert (
        "fatal (loading it hung or ended the kernel), key (it holds a secret), torn (its" in notice
    )


def test_a_borrowed_kernel_is_left_alone(saved, work, model):
    with live_kernel(work) as owner:
        assert "NameError" in resume(model, existing=owner.file)[1]


def test_a_gateway_kernel_gets_its_state_back_and_no_other_kernel_does(work, model, tmp_path):
    with Gateway("kernelgateway", tmp_path) as gateway:
        remote = {"gateway": gateway.url, "gateway_token": TOKEN}
        with Session("s.ipynb", **remote) as session:
            session.run("data = bytes(12_000_000)\nx = lambda: len(data)")
        assert resume(model, code="print(x())", **remote)[1].startswith("12000000")
    notice, result = resume(model)
    assert "NameError" in result
    assert "on another machine" in notice


def test_an_undone_turn_does_not_come_back(saved, model):
    model.script(run("x = 0"), say("Reset."))
    with Session(saved) as session:
        session.ask("Reset it.")
        session.undo()
    assert resume(model)[1].startswith("42")


def test_old_checkpoints_are_pruned(saved, home):
    [old] = checkpoints(home)
    os.utime(old, (0, 0))
    with Session("other.ipynb") as session:
        session.run("y = 1")
    [new] = checkpoints(home)
    assert new != old
