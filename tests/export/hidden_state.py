"""Sessions with hidden state of many kinds, each with dead ends planted in it."""

from dataclasses import dataclass, field

from tests.export.sessions import dead


@dataclass(frozen=True)
class Case:
    prints: str
    """What the last cell prints."""
    cells: list
    files: dict = field(default_factory=dict)
    ipython: bool = False


SALES = {"sales.csv": "region,units\nnorth,3\nsouth,4\nnorth,5\n"}

# fmt: off
CASES = {
    "alias": Case("6", [
        "a = [1, 2]", "b = a", dead("print(len(a))"), "b.append(3)",
        dead("c = list(a)\nc.append(9)"), "print(sum(a))"]),
    "nested alias": Case("{'k': [1, 7]}", [
        "inner = [1]\nouter = {'k': inner}", dead("outer.keys()"),
        "for value in outer.values():\n    value += [7]", "print(outer)"]),
    "change through a function's argument": Case("[1, 2, 3]", [
        "def tidy(rows):\n    rows.sort()", "rows = [3, 1, 2]", dead("max(rows)"), "tidy(rows)",
        dead("def unused(x):\n    return x"), "print(rows)"]),
    "global read by a function": Case("30", [
        "def price(n):\n    return n * RATE", dead("RATE = 2"), dead("print(price(1))"),
        "RATE = 3", "print(price(10))"]),
    "global set by a function": Case("2", [
        "n = 0\ndef bump():\n    global n\n    n += 1", "bump()", dead("print(n)"), "bump()",
        "print(n)"]),
    "closure": Case("3", [
        "def make():\n    n = 0\n    def step():\n        nonlocal n\n        n += 1\n"
        "        return n\n    return step", "tick = make()", "tick()", dead("other = make()"),
        dead("other()"), "tick()", "print(tick())"]),
    "mutable default": Case("[1, 2]", [
        "def log(x, seen=[]):\n    seen.append(x)\n    return seen", "log(1)", dead("log.__name__"),
        "print(log(2))"]),
    "late-binding lambda": Case("50", [
        "scale = {'f': lambda x: x * k}", dead("k = 1"), "k = 5", "print(scale['f'](10))"]),
    "seed and draws": Case("0.150849", [
        "import random", dead("random.seed(1)\nprint(random.random())"), "random.seed(7)",
        "random.random()", dead("print('so far so good')"), "print(round(random.random(), 6))"]),
    "own generator": Case("0.150849", [
        "from random import Random\nrng = Random(7)", "rng.random()", dead("Random(2).random()"),
        "print(round(rng.random(), 6))"]),
    "numpy seed and view": Case("[0, 9, 2] 0.779919", [
        "import numpy as np\nnp.random.seed(7)\nx = np.arange(3)", "np.random.rand()",
        dead("x.mean()"), "view = x[1:]", "view[0] = 9", dead("y = x * 2\ny[0] = 5"),
        "print(x.tolist(), round(np.random.rand(), 6))"]),
    "generator": Case("[4, 9]", [
        "squares = (n * n for n in range(4))", "next(squares)", dead("sum(range(9))"),
        "for first in squares:\n    break", "print(list(squares))"]),
    "open file": Case("north,3", [
        "f = open('sales.csv')", dead("print(open('sales.csv').read())"), "f.readline()",
        "print(f.readline().strip())"], SALES),
    "file written over several cells": Case("ab", [
        "out = open('out.txt', 'w')", "out.write('a')", dead("2 ** 10"), "out.write('b')",
        "out.close()", "print(open('out.txt').read())"]),
    "file written, replaced and read": Case("{'v': 2}", [
        "import json\nfrom pathlib import Path", dead("Path('v.json').write_text('{\"v\": 1}')"),
        "Path('v.json').write_text('{\"v\": 2}')", dead("print(Path('v.json').stat().st_size)"),
        "print(json.loads(Path('v.json').read_text()))"]),
    "appended file in a new folder": Case("2", [
        "import os\nos.mkdir('logs')", "with open('logs/run.log', 'a') as f:\n    f.write('x\\n')",
        dead("os.listdir('logs')"), "with open('logs/run.log', 'a') as f:\n    f.write('y\\n')",
        "print(len(open('logs/run.log').readlines()))"]),
    "input changed in place": Case("42", [
        "n = int(open('n.txt').read())", "with open('n.txt', 'w') as f:\n    f.write(str(n * 2))",
        dead("n"), "print(open('n.txt').read())"], {"n.txt": "21"}),
    "temporary file": Case("5", [
        dead("with open('probe.txt', 'w') as f:\n    f.write('?')"),
        dead("import os\nos.remove('probe.txt')"),
        "import tempfile, pathlib\nnote = pathlib.Path(tempfile.mkdtemp()) / 'note'",
        "note.write_text('5')", "print(note.read_text())"]),
    "module written and imported": Case("12", [
        "%%writefile shapes.py\ndef area(a, b):\n    return a * b", dead("%who"), "import shapes",
        "%time size = shapes.area(3, 4)", "print(size)"], ipython=True),
    "module's own state": Case("3", [
        "import ids", "first = ids.take()", dead("print(ids.__name__)"), "second = ids.take()",
        dead("abs(-1)"), "print(ids.take())"],
        {"ids.py": "n = 0\ndef take():\n    global n\n    n += 1\n    return n\n"}),
    "module option": Case("0.333", [
        "import decimal", "decimal.getcontext().prec = 3", dead("decimal.Decimal(2) ** 3"),
        "print(decimal.Decimal(1) / 3)"]),
    "sys.path": Case("7", [
        "import sys\nsys.path.insert(0, 'lib')", dead("len(sys.path)"),
        "from limits import TOP\nprint(TOP)"], {"lib/limits.py": "TOP = 7\n"}),
    "os.environ": Case("eu", [
        "import os\nos.environ['ZONE'] = 'eu'", dead("os.name"),
        "from os import getenv\nprint(getenv('ZONE'))"]),
    "chdir": Case("inner", [
        dead("print(open('a.txt').read())"), "import os\nos.chdir('sub')",
        "print(open('a.txt').read())"], {"a.txt": "outer", "sub/a.txt": "inner"}),
    "underscore and Out": Case("42 20", [
        dead("1 + 1"), "4 * 5", dead("'looking'"), "6 * 7", "print(_, Out[2])"], ipython=True),
    "del": Case("fallback", [
        "limit = 3\nbase = 'fallback'", "del limit", dead("base.upper()"),
        "try:\n    print(limit)\nexcept NameError:\n    print(base)"]),
    "exec and globals": Case("3 8", [
        "for i in range(2):\n    exec(f'v{i} = {i} + 1')", "globals()['w' + 'x'] = 8",
        dead("i"), "print(v0 + v1, eval('wx'))"]),
    "class attribute": Case("2 0.5", [
        "class Item:\n    made = 0\n    def __init__(self):\n        Item.made += 1", "a = Item()",
        "Item()", dead("type(a).__name__"), "Item.tax = 0.5", "print(a.made, a.tax)"]),
    "method that changes its object": Case("7", [
        "class Till:\n    total = 0\n    def ring(self, n):\n        self.total += n\n"
        "        return self.total\n    def peek(self):\n        return self.total",
        "till = Till()", "till.ring(3)", dead("till.peek()"), "x = till.ring(4)",
        "print(till.total)"]),
    "monkeypatch": Case("patched", [
        "import statistics", dead("statistics.mean([1, 2])"),
        "statistics.mean = lambda xs: 'patched'", "from statistics import mean\nprint(mean([1]))"]),
    "decorator's registry": Case("['clean']", [
        "steps = []\ndef step(f):\n    steps.append(f.__name__)\n    return f",
        "@step\ndef clean():\n    pass", dead("def other():\n    pass"), "print(steps)"]),
    "first half of a failed cell": Case("[1, 2]", [
        "rows = [1]", dead("rows[0] = rows[5]"), "rows.append(2)\nrows.nope()\nrows.append(3)",
        dead("this is not python"), "print(rows)"]),
    "database in the folder": Case("[(7,)]", [
        "import sqlite3\ndb = sqlite3.connect('shop.db')\ndb.execute('create table t (n)')",
        "db.executemany('insert into t values (?)', [(3,), (4,)])\ndb.commit()",
        dead("print(sqlite3.sqlite_version_info > (3,))"),
        "print(db.execute('select sum(n) from t').fetchall())"]),
    "shell command and its output": Case("4", [
        dead("!ls"), "name = 'sales.csv'", "lines = !cat {name}", dead("!head -1 sales.csv"),
        "print(len(lines))"], SALES, ipython=True),
    "thread": Case("[1]", [
        "import threading\nfound = []", "worker = threading.Thread(target=found.append, args=[1])",
        "worker.start()\nworker.join()", dead("threading.active_count() > 0"), "print(found)"]),
    "new kernel": Case("10", [
        dead("x = 1"), "x = 4\nprint(x)", "REOPEN", dead("print('back')"), "y = x + 6",
        "print(y)"]),
    "kernel that died": Case("9", [
        dead("x = 1"), "import os\nos._exit(1)", "x = 9", dead("x - 1"), "print(x)"]),
    "frames, options and figures": Case("{'north': 16, 'south': 8}", [
        "import pandas as pd\nimport matplotlib.pyplot as plt\ndf = pd.read_csv('sales.csv')",
        dead("df.head()"), dead("df.info()"), dead("df['double'] = df['Units'] * 2"),
        "df.rename(columns={'units': 'n'}, inplace=True)", "df['n'] *= 2", dead("df.describe()"),
        dead("big = df[df.n > 6]\nbig.shape"), "pd.set_option('display.precision', 1)",
        "plt.rcParams['figure.figsize'] = (2, 1)", "fig, ax = plt.subplots()",
        "ax.bar(df.region, df.n)\nfig.savefig('bars.png')\nfig", "df[['n']] / 3", "TURN",
        dead("df.groupby('region').size()"), "print(df.groupby('region').n.sum().to_dict())"],
        SALES),
}
# fmt: on
