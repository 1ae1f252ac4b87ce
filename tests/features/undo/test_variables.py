import sys

import pytest

from kernel_agent import Session
from kernel_agent.features.undo import variables
from tests.features.undo.support import left, turn
from tests.gateways import live_kernel
from tests.support import cli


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


def test_a_variable_that_goes_only_part_of_the_way_back_is_said_to(session, model):
    session.run("count = 1")
    turn(session, model, "count = 2")
    session.run("count = 100")
    turn(session, model, "count += 1")
    summary = session.undo(2).summary
    assert "count: the later changes were taken back, but the earlier ones stay (changed" in summary
    assert session.run("count").text == "100"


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


def test_values_past_the_limits_are_named(work, model, configure):
    configure("[undo]\nmax_memory = 100_000")
    with Session("session.ipynb", mode="auto") as session:
        session.run("big = bytes(200_000); small = 1; log = open('log', 'w'); items = iter([2])")
        turn(session, model, "big = small = next(items); log.write('kept'); del log")
        assert (work / "log").read_text() == "kept"  # Holding on to `log` would have kept it open.
        result = session.undo()
        assert sorted(left(result, "variable")) == ["big", "items", "log"]
        assert result.variables == ("small",)


def test_variables_that_the_person_changed_are_not_overwritten(session, model):
    session.run("rebound = 1; mutated = []; plain = []")
    turn(session, model, "rebound = 2; mutated.append(1); plain.append(1)")
    session.run("rebound = 3; mutated.append(2)")
    assert sorted(left(session.undo(), "variable")) == ["mutated", "rebound"]
    assert session.run("rebound, mutated, plain").text == "(3, [1, 2], [])"


def move(session, action, turns=1):
    """Undo or redo the variables of the last turns, and nothing else."""
    state = session._session._state
    ids = list(dict.fromkeys(cell.meta.turn for cell in state.notebook.cells if cell.meta.turn))
    return session._wait(lambda: action(state, ids[::-1][:turns]))


def check(session, code):
    result = session.run(code)
    assert result.status == "ok", result.text


CLASSES = """\
import dataclasses, enum
calls = []
class Colour(enum.Enum): RED = 1; BLUE = 2
@dataclasses.dataclass
class Box:
    items: list
    colour: Colour = Colour.RED
    count = 0
    @property
    def size(self): return len(self.items)
class Secretive:
    __slots__ = ("shown", "hidden")
    def __getstate__(self): calls.append(1); return None, {"shown": self.shown}
def counter():
    n = 0
    def step():
        nonlocal n
        n += 1
        return n
    return step
box, other, secret, step = Box([1]), Box([2]), Secretive(), counter()
secret.shown = secret.hidden = 1
"""
WHOLE = {
    "a large graph": (
        "import networkx as nx; G = nx.path_graph(5000); G.nodes",
        "G.remove_node(4000); G.edges, G.degree",
        "G.has_edge(3999, 4000) and G.has_edge(4000, 3999) and len(G) == 5000",
        "4000 not in G and 4000 not in G[3999]",
        "G",
    ),
    "a polars frame in chunks": (
        "import polars as pl\n"
        "p = pl.concat([pl.DataFrame({'a': [1, 2]})] * 2, rechunk=False); p.group_by('a').len()",
        "p.replace_column(0, pl.Series('a', [5, 6, 7, 8]))",
        "p['a'].to_list() == [1, 2, 1, 2]",
        "p['a'].to_list() == [5, 6, 7, 8]",
        "p",
    ),
    "aliases and shared parts": (
        "part = {'k': {1, 'two', (3,)}}; a = b = [part]; holder = {'a': a}; was = id(part)",
        "a.append(1); b = list(b)",
        "a is b is holder['a'] and a == [part] and a[0] is part and id(part) == was",
        "a is holder['a'] and b is not a and a == b == [part, 1] and b[0] is part",
        "a b holder",
    ),
    "views and frames on one array": (
        "import numpy as np, pandas as pd\n"
        "grid = np.zeros((3, 2)); row, last = grid[0], grid[2]\n"
        "frame = pd.DataFrame(grid, copy=False)",
        "row += 1",
        "not grid.any() and all(np.shares_memory(grid, v) for v in (row, last, frame.values))",
        "grid.sum() == 2 and all(np.shares_memory(grid, v) for v in (row, last, frame.values))",
        "frame grid row",
    ),
    "frames that share until written": (
        "one = pd.DataFrame({'a': [1, 2], 's': list('xy')}); two = one.copy(deep=False)",
        "del one, two",
        # Before pandas 3 a shallow copy writes through, so the two must go on sharing.
        "one.equals(two) and np.shares_memory(one.a, two.a) == (pd.__version__ < '3')",
        "'one' not in dir()",
        "one two",
    ),
    "the notebook's own classes": (
        CLASSES,
        "box.items.append(2); box.colour = Colour.BLUE; Box.count += 1; secret.hidden = 2; step()",
        "(box, Box.count, secret.hidden, calls) == (Box([1]), 0, 1, [])"
        " and type(other) is Box and step.__closure__[0].cell_contents == 0",
        "(box, Box.count, secret.hidden, calls) == (Box([1, 2], Colour.BLUE), 1, 2, [])",
        "Box box secret step",
    ),
    "definitions that were replaced": (
        "class Old: pass\nold = Old()\ndef answer(n=1): return n + offset\noffset = 1",
        "class Old: new = True\nold = Old()\ndef answer(): return 0",
        "type(old) is Old and not hasattr(Old, 'new') and answer() == 2",
        "type(old) is Old and Old.new and answer() == 0",
        "Old answer old",
    ),
    "objects that something else refers to": (
        "import collections, sys, threading, types\n"
        "class Guarded:\n"
        "    def __init__(self): self.lock, self.items = threading.Lock(), [1]\n"
        "guarded, table = Guarded(), pd.DataFrame({'a': [1]})\n"
        "numbers, counts = np.arange(4).reshape(2, 2), collections.Counter('aa')\n"
        "sys.far = types.SimpleNamespace(all=[guarded.items, table, numbers, counts])\n"
        "lookup = {'a': 1}; keys = lookup.keys(); lock = guarded.lock",
        "guarded.items.append(2); table['b'] = 2; numbers[0] = 9\n"
        "counts.update('b'); lookup['b'] = 2",
        "[*map(id, sys.far.all)] == [*map(id, (guarded.items, table, numbers, counts))]"
        " and (guarded.items, list(table), numbers.sum(), len(counts)) == ([1], ['a'], 6, 1)"
        " and list(keys) == ['a'] and guarded.lock is lock",
        "[*map(id, sys.far.all)] == [*map(id, (guarded.items, table, numbers, counts))]"
        " and (guarded.items, table.shape, numbers.sum(), len(counts)) == ([1, 2], (1, 2), 23, 2)"
        " and list(keys) == ['a', 'b']",
        "counts guarded keys lookup numbers table",
    ),
    "objects that their own pickles spoil": (
        "import bs4, openpyxl, sqlite3\n"
        "soup = bs4.BeautifulSoup('<p><b>x</b></p>', 'html.parser'); tag = soup.b\n"
        "book = openpyxl.Workbook(); db = sqlite3.connect(':memory:'); pool = [db]",
        "tag.string = 'y'; book.create_sheet('more'); db = None",
        "soup.b is tag and soup.text == 'x' and book.active.row_dimensions.default_factory"
        " and len(book.sheetnames) == 1 and db is pool[0]",
        "soup.b is tag and soup.text == 'y' and len(book.sheetnames) == 2 and db is None",
        "book db soup tag",
    ),
    "compiled objects that hash by value": (
        "import decimal, pyroaring; bits = same_bits = pyroaring.BitMap([1])\n"
        "price = decimal.Decimal(1); prices = [price]",
        "bits.add(2); prices.append(2)",
        "bits is same_bits and list(bits) == [1] and prices == [1] and prices[0] is price",
        "bits is same_bits and list(bits) == [1, 2] and prices == [1, 2]",
        "bits prices same_bits",
    ),
    "a long chain of objects": (
        "class Link: after = None\n"
        "head = Link()\n"
        f"for _ in range({5000 if sys.version_info < (3, 12) else 100}):\n"
        "    link = Link(); link.after, head = head, link\n"
        "del link",
        "head.after.after = None",
        "head.after.after.after is not None",
        "head.after.after is None",
        "head",
    ),
    "closed files and masked arrays": (
        "with open('one', 'w') as file: masked = np.ma.array([1, 2], mask=[0, 1])",
        "with open('two', 'w') as file, open('three', 'w') as new: masked[1] = 5",
        "file.name == 'one' and 'new' not in dir() and masked.tolist() == [1, None]",
        "(file.name, new.name, masked.tolist()) == ('two', 'three', [1, 5])",
        "file masked new",
    ),
    "tables from Parquet": (
        "import pandas as pd, pyarrow.parquet as pq\n"
        "pd.DataFrame({'n': range(20), 's': 'x'}).to_parquet('t.parquet')\n"
        "arrow = pq.read_table('t.parquet')\n"
        "backed = pd.read_parquet('t.parquet', dtype_backend='pyarrow')",
        "arrow, backed = arrow.slice(5), backed[5:]",
        "arrow.equals(pq.read_table('t.parquet')) and list(backed.n) == list(range(20))",
        "len(arrow) == len(backed) == 15",
        "arrow backed",
    ),
    "generators of random numbers": (
        "import random; rng, dice = np.random.default_rng(0), random.Random(0)",
        "rng.random(); dice.random()",
        "dice.getstate() == random.Random(0).getstate()"
        " and rng.bit_generator.state == np.random.default_rng(0).bit_generator.state",
        "dice.getstate() != random.Random(0).getstate()",
        "dice rng",
    ),
}


def test_values_come_back_whole_and_redo_gives_the_later_state(session, model):
    setups, changes, earlier, later, names = zip(*WHOLE.values(), strict=True)
    check(session, "\n".join(setups))
    turn(session, model, "\n".join(changes))
    for action, expected in ((variables.undo, earlier), (variables.redo, later)):
        done = move(session, action)
        assert (done.left, list(done.restored)) == ({}, sorted(" ".join(names).split()))
        check(session, "\n".join(f"assert {each}" for each in expected))


def test_several_turns_are_undone_at_once(session, model):
    check(session, "shared = [0]; a = [shared]")
    turn(session, model, "a.append(1); made = 1")
    turn(session, model, "shared.append(2); del made")
    assert move(session, variables.undo, turns=2).left == {}
    check(session, "assert a == [[0]] and a[0] is shared and 'made' not in dir()")
    assert move(session, variables.redo, turns=2).left == {}
    check(session, "assert a == [[0, 2], 1] and a[0] is shared and 'made' not in dir()")


def test_what_cannot_be_checked_is_named_and_left_whole(session, model):
    check(
        session,
        "import duckdb, logging, os, random, sqlite3, sys, numpy.random, numpy as np\n"
        "duckdb.execute('create table t as select 1 a')\n"
        "db = {'connection': sqlite3.connect(':memory:'), 'n': 1}\n"
        "unused = sqlite3.connect(':memory:')\n"
        "lines = (n for n in range(9)); logger = logging.getLogger('mine'); path = sys.path\n"
        "mapped = np.memmap('mapped', mode='w+', shape=4)\n"
        "import multiprocessing as mp; shared = np.frombuffer(mp.RawArray('d', 4))\n"
        "manager = mp.Manager(); remote = manager.dict()",
    )
    turn(
        session,
        model,
        "duckdb.execute('delete from t'); db['connection'].execute('create table t(a)')\n"
        "db['n'] = 2; next(lines); logger.setLevel(5); path.append('x'); mapped[0] = 1\n"
        "shared[0] = 1; shared = shared * 2; remote['a'] = 1\n"
        "os.environ['MINE'] = '1'; random.random(); np.random.seed(1); os.getcwd(); np.zeros(1)\n"
        "np.set_printoptions(precision=2); import warnings; warnings.simplefilter('ignore')\n"
        "made = sqlite3.connect(':memory:'); made.execute('create table kept(a)')",
    )
    done = move(session, variables.undo)
    assert done.restored == ("made",)
    assert sorted(done.left) == [
        *("db", "duckdb", "lines", "logger", "manager", "mapped", "np"),
        *("numpy.random", "os.environ", "path", "random", "remote", "shared", "warnings"),
    ]
    assert "Connection" in done.left["db"]
    check(session, "assert db['n'] == 2")
    assert move(session, variables.redo).restored == ("made", "warnings")
    check(session, "made.execute('select * from kept')")


def test_a_value_that_shares_with_one_of_the_persons_is_left(session, model):
    check(session, "a = []; holder = [a]; b = alias = []")
    turn(session, model, "a.append(1); b.append(1)")
    check(session, "holder.append('mine'); alias = 'mine'")
    result = session.undo()
    assert (result.variables, sorted(left(result, "variable"))) == (
        ("b",),
        ["a", "alias", "holder"],
    )
    check(session, "assert holder == [[1], 'mine'] and holder[0] is a and b == []")


def test_a_copy_never_takes_the_place_of_an_object_that_is_in_use(session, model):
    check(
        session,
        "import random, sys, types\n"
        "items = []; both = {'items': items, 'dice': random.Random(0)}; data = [0]; was = [1]\n"
        "sys.far = types.SimpleNamespace(dice=both['dice'])",
    )
    turn(
        session,
        model,
        "items.append(1); both['dice'].random(); data.append(1); was = was + [2]; was = was + [3]",
    )
    check(session, "alias, mine = data, was")  # `was` may well have its first address again.
    result = session.undo()
    reasons = left(result, "variable")
    assert (result.variables, sorted(reasons)) == (("data", "was"), ["alias", "both", "items"])
    assert "something else refers to its Random" in reasons["both"]
    check(session, "assert both == {'items': [1], 'dice': sys.far.dice} and both['items'] is items")
    check(session, "assert alias is data == [0] and (was, mine) == ([1], [1, 2, 3])")


def test_a_copy_that_is_wrong_or_hangs_is_not_called_put_back(session, model):
    check(
        session,
        "import collections, threading\n"
        "class Lossy(collections.deque):\n"
        "    def __reduce__(self): return Lossy, (list(self)[1:],)\n"
        "class Stuck(collections.deque):\n"
        "    def __reduce__(self): threading.Event().wait()\n"
        "lossy, stuck, plain = Lossy([1, 2]), Stuck(), []",
    )
    turn(session, model, "lossy.append(3); stuck.append(1); plain.append(1)")
    result = session.undo()
    reasons = left(result, "variable")
    assert (result.variables, sorted(reasons)) == (("plain",), ["lossy", "stuck"])
    assert "did not match" in reasons["lossy"]
    check(session, "assert ([*lossy], [*stuck], plain) == ([1, 2, 3], [1], [])")


def test_without_forking_less_is_restored_and_the_report_says_so(session, model):
    check(
        session,
        "import sys; sys.modules['_kernel_agent.forking'].available = lambda: False\n"
        "number, text, items, mine, long = 1, 'a', [1], 1, [0] * 9000",
    )
    turn(session, model, "number = mine = 2; del text; items.append(2); made = [3]; len(long)")
    check(session, "mine = 3")
    done = move(session, variables.undo)
    assert done.restored == ("made", "number", "text")
    assert done.left == {
        "items": "no copy was kept, because this system cannot fork the kernel",
        "long": "it may have changed, and no copy was kept, because this system cannot fork the "
        "kernel",
        "mine": "changed since",
    }
    check(session, "assert (number, text, items, mine) == (1, 'a', [1, 2], 3)")
    assert move(session, variables.redo).restored == ("made", "number", "text")
    check(session, "assert (number, made) == (2, [3]) and 'text' not in dir()")


NO_SAVES = "[checkpoint]\nenabled = false"
"""A save that is under way has its share of the copies' pages, so they seem to hold less."""


def test_memory_that_several_copies_share_counts_against_the_limit(work, model, configure):
    configure(f"{NO_SAVES}\n[undo]\nmax_memory = 100_000_000")
    with Session("session.ipynb", mode="auto") as session:
        check(session, "big = b'x' * 150_000_000; items = []")
        turn(session, model, "items.append(1)")
        assert session.undo().variables == ("items",)
        turn(session, model, "items.append(2)")
        turn(session, model, "del big")
        assert left(session.undo(), "variable") == {
            "big": "its copy was dropped, by undo.max_memory"
        }


def test_older_turns_give_way_so_that_reloading_data_does_not_add_up(work, model, configure):
    configure(f"{NO_SAVES}\n[undo]\nmax_memory = 200_000_000")
    with Session("session.ipynb", mode="auto") as session:
        check(session, "big = b'0' * 60_000_000")
        for number in (1, 2, 3):
            turn(session, model, f"del big; big = b'{number}' * 60_000_000")
        result = session.undo(to=2)
        assert (result.variables, result.not_restored) == (("big",), ())
        check(session, "assert big[:1] == b'1'")
        assert left(session.undo(), "variable") == {
            "big": "its copy was dropped, by undo.max_memory"
        }


@pytest.mark.parametrize("engine", ["bubblewrap", "landlock"])
def test_variables_are_put_back_in_the_sandbox(work, model, configure, engine):
    configure(f"[safety]\nsandbox_engine = '{engine}'")
    with Session("session.ipynb", mode="auto", sandbox="workspace") as session:
        check(session, "items = [1]")
        turn(session, model, "items.append(2)")
        assert session.undo().variables == ("items",)
        check(session, "assert items == [1]")


def test_a_figure_that_has_been_drawn_is_put_back(session, model):
    session.run("import matplotlib.pyplot as plt\nfig, ax = plt.subplots()\nax.plot([1, 2]);")
    turn(session, model, "ax.set_title('New'); ax.plot([3]);")
    assert session.undo().variables == ("ax", "fig")
    shown = "print(repr(ax.get_title()), len(ax.lines), fig.axes == [ax])"
    assert session.run(shown).text.startswith("'' 1 True")
