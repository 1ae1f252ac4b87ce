"""Generate cases: objects of real libraries, ways to hold them, and changes to them and to files.

The lists say what people do, and not what undo is good at. Nothing leaves them for failing.
"""

import random
from dataclasses import dataclass, field

IMPORTS = """\
import array, collections, dataclasses, hashlib, io, mmap, os, pathlib, random, shutil, sqlite3
import subprocess, threading, types
import altair as alt, bidict, bitarray, bs4, duckdb, httpx, lxml.etree, matplotlib.figure
import networkx as nx, numpy as np, openpyxl, pandas as pd, PIL.Image, plotly.graph_objects as go
import polars as pl, pyarrow as pa, pyarrow.parquet, pydantic, pyroaring, scipy.sparse, shapely
import sklearn.linear_model, sklearn.preprocessing, sklearn.tree, sortedcontainers, sqlalchemy
import tomlkit
@dataclasses.dataclass(slots=True)
class _Point: x: int; tags: list
class _Order(pydantic.BaseModel): id: int; lines: list[int] = []
class _Guarded:
    def __init__(self): self.lock, self.items = threading.Lock(), [1]
def _counter():
    calls = []
    return lambda: calls.append(1)
def _numbers():
    for n in range(9): yield n
def _database(connection):
    connection.execute("CREATE TABLE t AS SELECT 1 AS n UNION SELECT 2")
    return connection
_X, _Y = [[0., 1], [1, 3], [2, 2], [3, 7]], [0, 1, 0, 1]
"""

# A library, an expression that makes an object, and changes in place to that object, `@`.
OBJECTS = [
    ("python", "[3, [1], 2]", "@.append(4)", "@[1].clear()", "@.reverse()"),
    ("python", "{'a': 1, 'b': {2}}", "@['b'].add(3)", "@['a'] = @.pop('a')", "@.clear()"),
    ("python", "[{'n': n} for n in range(40_000)]", "@[-7]['n'] = 0", "del @[20_000]"),
    ("python", "collections.deque([1, 2], 3)", "@.rotate()", "@.extend([7, 8])"),
    ("python", "collections.defaultdict(lambda: [], a=[1])", "@['new']", "@['a'].pop()"),
    ("python", "bytearray(b'abcdef')", "@[2] = 0", "@.reverse()"),
    ("python", "array.array('d', [1, 2])", "@[0] = 5", "@.byteswap()"),
    ("python", "random.Random(1)", "@.random()", "@.seed(2)"),
    ("python", "io.StringIO('one two')", "@.read(3)", "@.write('x')"),
    ("python", "_Point(1, ['a'])", "@.x = 2", "@.tags.append('b')"),
    # These can't be pickled.
    ("python", "_Guarded()", "@.items.append(2)", "@.extra = 1"),
    ("python", "_counter()", "@()"),
    ("python", "_numbers()", "next(@)"),
    ("sqlite3", "_database(sqlite3.connect(':memory:'))", "@.execute('DELETE FROM t')"),
    ("duckdb", "_database(duckdb.connect())", "@.execute('DELETE FROM t')"),
    (
        "lxml",
        "lxml.etree.fromstring('<a><b>1</b><c/></a>')",
        *("@[0].text = '2'", "@.remove(@[1])", "@.set('k', 'v')"),
    ),
    ("numpy", "np.arange(12.).reshape(3, 4)", "@[1, 2] = -1", "@ *= 2", "np.negative(@, out=@)"),
    ("numpy", "np.arange(200_000)", "@[77_777] = 0", "np.put(@, [123_457], 1)", "@[::-1].sort()"),
    ("numpy", "np.array([[1], 'a', None], dtype=object)", "@[0].append(2)", "@[2] = 1"),
    ("numpy", "np.ma.array([1, 2, 3], mask=[0, 1, 0])", "@[0] = np.ma.masked", "@[1] = 9"),
    ("numpy", "np.random.default_rng(1)", "@.normal(size=3)"),
    (
        "pandas",
        "pd.DataFrame({'n': [3, 1, 2], 'f': [.5, None, 2], 's': list('abc')})",
        *("@.loc[1, 'n'] = 9", "@.dropna(inplace=True)", "@['z'] = 1", "@.columns = list('uvw')"),
        *("@.sort_values('n', inplace=True)", "@.attrs['unit'] = 'kg'", "@.index.name = 'k'"),
    ),
    (
        "pandas",
        "pd.DataFrame({'c': pd.Categorical(list('aba')), 'l': [[1], [2], []]})",
        *("@.loc[0, 'c'] = 'b'", "@['l'][1].append(3)", "del @['c']"),
    ),
    ("pandas", "pd.Series([1., 2, 3], name='v')", "@.iloc[0] = 7", "@.name = 'w'", "@[9] = 4"),
    (
        "polars",
        "pl.DataFrame({'a': [1, 2], 'b': ['x', 'y']})",
        *("@.replace_column(0, pl.Series('a', [7, 8]))", "@.drop_in_place('b')", "@[0, 'a'] = 5"),
        "@.extend(@.clone())",
    ),
    ("polars", "pl.Series('s', [3, 1, 2])", "@[0] = 9", "@.sort(in_place=True)"),
    ("pyarrow", "[pa.table({'a': [1, 2]})]", "@[0] = @[0].slice(1)", "@.append(pa.array([1]))"),
    ("pyarrow", "pa.py_buffer(bytearray(b'abcd'))", "memoryview(@)[1] = 0"),
    ("networkx", "nx.path_graph(5_000)", "@.remove_node(4_000)", "@[10][11]['weight'] = 2"),
    ("networkx", "nx.DiGraph([(1, 2), (2, 3)])", "@.add_edge(3, 1)", "@.nodes[1]['k'] = 1"),
    ("scipy", "scipy.sparse.csr_array(np.eye(3))", "@.data[1] = 5", "@.resize((4, 4))"),
    ("scipy", "scipy.sparse.lil_array((3, 3))", "@[1, 2] = 4", "@.setdiag(1)"),
    ("sklearn", "sklearn.linear_model.Ridge()", "@.fit(_X, _Y)", "@.set_params(alpha=2)"),
    ("sklearn", "sklearn.preprocessing.StandardScaler().fit(_X)", "@.partial_fit([[9, 9]])"),
    (
        "sklearn",
        "sklearn.tree.DecisionTreeClassifier(random_state=0).fit(_X, _Y)",
        *("@.fit(_X, [0, 0, 1, 1])", "@.tree_.threshold[0] = 9"),
    ),
    (
        "matplotlib",
        "matplotlib.figure.Figure().add_subplot().plot([1, 2])[0].figure",
        *("@.axes[0].set_title('t')", "@.axes[0].plot([3, 1])", "@.set_size_inches(2, 2)"),
    ),
    (
        "pillow",
        "PIL.Image.new('RGB', (8, 8), 'red')",
        *("@.putpixel((1, 1), (0, 0, 0))", "@.thumbnail((4, 4))", "@.putalpha(9)"),
    ),
    ("plotly", "go.Figure(go.Bar(y=[1, 2]))", "@.update_layout(title='t')", "@.data[0].y = [3]"),
    ("altair", "alt.Chart('d.csv').mark_bar().encode(x='a:Q')", "@.title = 't'", "@.mark = 'line'"),
    ("shapely", "shapely.points([[0, 0], [1, 1]])", "@[0] = @[1].buffer(1)"),
    (
        "bs4",
        "bs4.BeautifulSoup('<p>a<b>c</b></p>', 'html.parser')",
        *("@.b.decompose()", "@.p['id'] = 'x'", "@.b.string = 'd'"),
    ),
    ("openpyxl", "openpyxl.Workbook()", "@.active['B2'] = 4", "@.create_sheet('more')"),
    ("tomlkit", "tomlkit.parse('a = 1  # one\\n[t]\\nb = 2')", "@['t']['b'] = 3", "del @['a']"),
    ("bidict", "bidict.bidict(a=1, b=2)", "@.inverse[1] = 'z'", "@.forceput('c', 2)"),
    ("bitarray", "bitarray.bitarray('0110')", "@.invert()", "@[0] = 1"),
    ("pyroaring", "pyroaring.BitMap(range(99))", "@.remove(7)", "@.flip_inplace(50, 200)"),
    ("sortedcontainers", "sortedcontainers.SortedDict(b=1, d=2)", "@['c'] = 3", "@.popitem(0)"),
    ("sortedcontainers", "sortedcontainers.SortedList(range(3_000))", "@.add(1_500)", "@.pop(9)"),
    ("pydantic", "_Order(id=1)", "@.lines.append(2)", "@.lines = [5]"),
    (
        "sqlalchemy",
        "sqlalchemy.Table('t', sqlalchemy.MetaData(), sqlalchemy.Column('a')).metadata",
        *("@.tables['t'].append_column(sqlalchemy.Column('b'))", "@.clear()"),
    ),
    ("httpx", "httpx.Headers({'a': '1'})", "@['b'] = '2'", "del @['a']"),
]

# A library, an object `@`, a view `@_view` of it, and changes through either.
VIEWS = [
    ("numpy", "np.arange(9.)", "@[2:7:2]", "@_view += 1", "@[4] = -1", "@_view[0] = 7; del @"),
    ("numpy", "np.zeros((2, 3))", "@.T", "@_view[2, 1] = 1", "@[0] = 1; @ = None"),
    ("pandas", "np.arange(3.)", "pd.Series(@, copy=False)", "@[0] = 5"),
    ("python", "bytearray(b'abcd')", "memoryview(@)[1:]", "@_view[0] = 0", "@[3] = 0"),
    ("python", "{'a': 1}", "@.keys()", "@['b'] = 2"),
    ("networkx", "nx.path_graph(5)", "@.subgraph([0, 1, 2])", "@.remove_edge(0, 1)"),
]

# How an object is held, and what is done to it. `{change}` acts on the expression that follows.
HOLDS = [
    ("in place", "{v} = {make}", "{change}", "{v}"),
    ("alias", "{v} = {v}_alias = {make}", "{change}", "{v}_alias"),
    ("nested", "{v} = {{'k': [{make}]}}", "{change}", "{v}['k'][0]"),
    ("shared", "{v} = {make}; {v}_box = types.SimpleNamespace(it={v})", "{change}", "{v}_box.it"),
    ("in a tuple", "{v} = {make}; {v}_pair = (1, {v})", "{change}", "{v}"),
    ("by a function", "{v} = {make}\ndef {v}_edit():\n    it = {v}; {change}", "{v}_edit()", "it"),
    ("changed, then deleted", "{v} = {make}", "{change}; del {v}", "{v}"),
    ("rebound", "{v} = {make}; {v}_list = [{v}]", "{v} = 0", ""),
    ("deleted", "{v} = {make}", "del {v}", ""),
    ("new", "", "{v} = {make}; {change}", "{v}"),
]

FILES = """\
os.makedirs('data/deep')
for _name in 'abcdefghijklmnopqr': pathlib.Path(_name + '.txt').write_text(_name * 99 + '\\n')
for _name in ('data/deep/one', 'data/two', 'old.parquet', 'old.png'): open(_name, 'w').close()
os.symlink('a.txt', 'link'); os.link('r.txt', 'second-name'); np.save('array.npy', np.zeros(9))
_db = _database(sqlite3.connect('rows.db')); _db.commit(); _db.close(); del _db
_database(duckdb.connect('rows.duckdb')).close()
"""
# Writes by Python, by C libraries and by subprocesses.
FILE_CHANGES = [
    "pathlib.Path('a.txt').write_text('new')",
    "with open('b.txt', 'a') as _f: _f.write('more')\ndel _f",
    "os.remove('c.txt')",
    "os.replace('d.txt', 'e.txt')",
    "os.chmod('f.txt', 0o700)",
    "os.remove('link'); os.symlink('b.txt', 'link')",
    "shutil.rmtree('data/deep')",
    "os.makedirs('out/é x'); shutil.copy('g.txt', 'out/é x')",
    "with open('h.txt', 'r+b') as _f, mmap.mmap(_f.fileno(), 0) as _m: _m[0] = 33\ndel _f, _m",
    "pathlib.Path('second-name').write_text('through a hard link')",
    "pyarrow.parquet.write_table(pa.table({'a': [1]}), 'old.parquet')",
    "pl.DataFrame({'a': [1]}).write_csv('i.txt')",
    "pl.DataFrame({'a': [1]}).write_parquet('data/new.parquet')",
    "lxml.etree.ElementTree(lxml.etree.Element('a')).write('j.txt')",
    "PIL.Image.new('L', (2, 2)).save('old.png')",
    "_a = np.load('array.npy', mmap_mode='r+'); _a[3] = 1; _a.flush(); del _a",
    "_db = sqlite3.connect('rows.db'); _db.executescript('DROP TABLE t'); _db.close(); del _db",
    "duckdb.connect('rows.duckdb').execute('DELETE FROM t').close()",
    "duckdb.connect().execute(\"COPY (SELECT 1) TO 'k.txt'\").close()",
    "!echo more >> l.txt",
    "!sed -i s/m/x/ m.txt",
    "subprocess.run(['gzip', 'n.txt'], check=True)",
    "os.system('mkdir moved && mv o.txt moved')",
    "!tar cf p.tar p.txt && rm p.txt",
    "subprocess.run('sort q.txt > data/sorted; rm data/two', shell=True)",
]


@dataclass
class Case:
    name: str
    setup: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    """Statements for the agent to run, in this order."""
    objects: dict[str, str] = field(default_factory=dict)
    """The library of each changed object, by what the names of its variables start with."""


def generate(seed, count):
    """Each case changes six objects, and two to four files. The kinds of each take turns."""
    rng = random.Random(seed)
    kinds, file_changes = _in_turn([*OBJECTS, *VIEWS], rng), _in_turn(FILE_CHANGES, rng)
    for number in range(count):
        case = Case(f"seed {seed}, case {number}")
        for variable in "pqwxyz":
            _add_object(case, variable, next(kinds), rng)
        case.changes += dict.fromkeys(next(file_changes) for _ in range(rng.randint(2, 4)))
        rng.shuffle(case.changes)
        yield case


def _in_turn(items, rng):
    while True:
        yield from rng.sample(items, len(items))


def _add_object(case, variable, kind, rng):
    library, make, *changes = kind
    case.objects[variable] = library
    if kind in VIEWS:
        view, *changes = changes
        case.setup.append(f"@ = {make}; @_view = {view}".replace("@", variable))
        case.changes.append(rng.choice(changes).replace("@", variable))
        return
    _, setup, action, target = rng.choice(HOLDS)
    change = rng.choice(changes).replace("@", target.format(v=variable))
    case.setup.append(setup.format(v=variable, make=make, change=change))
    case.changes.append(action.format(v=variable, make=make, change=change))
