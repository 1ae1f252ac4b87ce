"""Short sessions, each marked with what its export must keep.

A cell stays unless it is `dead`. The data is tidy, so most steps change nothing and every check
passes: neither the record of effects nor a re-run could tell that they matter.
"""

from dataclasses import dataclass

from tests.export.sessions import dead

FILES = {
    "s.csv": "region,amount\nNorth,10\nSouth,20\nNorth,30\nEast,45\nWest,500\n",
    "other.csv": "n\n1\n",
    "tidying.py": "def tidy(table):\n    table.dropna(inplace=True)\n    return len(table)\n",
    "in_place.py": "df.dropna(inplace=True)\n",
    "later.py": "def tidy_all():\n    df.dropna(inplace=True)\n    return 0\n",
    "loading.py": "import pandas as pd\ndf = pd.read_csv('s.csv')\nsame = df\n",
    "rules.py": "def schema(table):\n    assert table.amount.min() > 0\n    return table\n",
}


@dataclass(frozen=True)
class Reply:
    """Ends a turn in plain words. Any other turn ends with `rt.answer`."""

    text: str


@dataclass(frozen=True)
class Cut:
    """A cell that fails, and what is left of it."""

    source: str
    left: str


LOAD = "import pandas as pd\ndf = pd.read_csv('s.csv')"
TOTAL = 'rt.answer(f"The total is {df.amount.sum()}.")'
ROWS = "rows = [{'n': 1}, {'n': 2}]"
SUM = "rt.answer(f\"The sum is {sum(row['n'] for row in rows)}.\")"
ARRAY = "import numpy as np\nx = np.ones(4)"
MEAN = 'rt.answer(f"The mean is {x.mean()}.")'
TIDY = "def tidy(table):\n    table.dropna(inplace=True)\n    return len(table)"
CONNECT = f"{LOAD}\nimport sqlite3\ncon = sqlite3.connect(':memory:')\n_ = df.to_sql('s', con)"
QUERY = "rt.answer(f\"It is {con.execute('select sum(amount) from s').fetchone()[0]}.\")"
DELETE = "delete from s where amount is null"
LOOK = dead("df.head()")

# fmt: off
EVIDENCE = {
    "rt.answer keeps what it depends on": [
        LOAD, LOOK, dead("print(df.amount.mean())"), dead("best = df.region.max()"),
        "best = df.groupby('region').amount.sum().idxmax()", dead("print(best)"),
        'rt.answer(f"{best} sells the most.")'],
    "a word typed into rt.answer": [
        LOAD, LOOK, "print(df.groupby('region').amount.sum().idxmax())",
        dead("print(df.amount.mean())"), 'rt.answer(f"West leads, over {len(df)} orders.")'],
    "a figure typed into rt.answer": [
        LOAD, "print(df.amount.sum())", 'rt.answer(f"605 over {len(df)} orders.")'],
    "a claim in words": [
        LOAD, LOOK, "print(df.amount.is_monotonic_increasing)", "print(df.amount.sum())",
        Reply("Each order beats the one before, and they come to 605.")],
    "a word from an earlier turn": [
        LOAD, "print(df.groupby('region').amount.sum().idxmax())", TOTAL,
        "print(df.amount.max())", Reply("West has it, with 500.")],
    "a reply that runs nothing": [
        LOAD, "print(df.amount.is_unique)", TOTAL, Reply("No amount is there twice.")],
    "a word that only a peek showed": [
        LOAD, "df.tail(1)", "print(df.amount.sum())", Reply("It is 605, and West came last.")],
    "the same output before and after a step": [
        LOAD, "print(df.amount.sum())", "df = df.drop_duplicates()", "print(df.amount.sum())",
        Reply("Dropping duplicates changes nothing.")],
    "a corrected attempt": [
        LOAD, dead("typical = df.amount.mean()\nprint(typical)"),
        "typical = df.amount.median()\nprint(typical)", Reply("A typical order is 30.0.")],
    "two values of one variable, compared": [
        LOAD, "typical = df.amount.mean()\nprint(typical)",
        "typical = df.amount.median()\nprint(typical)", Reply("The mean is the higher.")],
    "two values of one variable, combined": [
        LOAD, "typical = df.amount.mean()\nprint(typical)",
        "typical = df.amount.median()\nprint(typical)", Reply("The geometric middle is 60.25.")],
}

CHECKS = {
    "raise": [LOAD, "if df.amount.isna().any():\n    raise ValueError('blank')", LOOK, TOTAL],
    "through a variable": [LOAD, "blank = df.amount.isna().sum()", "assert not blank", TOTAL],
    "a testing call": [LOAD, "pd.testing.assert_frame_equal(df, df.dropna())", TOTAL],
    "a validating option": [LOAD, "both = df.merge(df, on='amount', validate='1:1')", TOTAL],
    "a conversion": [LOAD, "pd.to_numeric(df.amount)", dead("df.amount.skew()"), TOTAL],
    "within functions": [
        LOAD, "def need(ok):\n    assert ok", "def look(t):\n    need(len(t))\n    return 1",
        "n = look(df)", dead("def unused():\n    assert False"), TOTAL],
    "in a list of functions": [
        LOAD, "def positive():\n    assert df.amount.min() > 0", "rules = []",
        "rules.append(positive)", "for rule in rules:\n    ok = rule()", TOTAL],
    "in a method": [
        LOAD, "class Audit:\n    def go(self, t):\n        assert len(t)", "Audit().go(df)", TOTAL],
    "in a module of the user's": [LOAD, "from rules import schema", "schema(df)", TOTAL],
    "in a library's base class": [
        ROWS, "from pydantic import BaseModel\nclass Row(BaseModel):\n    n: int",
        "for row in rows:\n    Row(**row)", SUM],
    "in an earlier turn": [
        LOAD, "assert df.amount.is_unique", "rt.answer(f'{1 + 1} will do.')", LOOK, TOTAL],
    "on another copy of the file": [
        "text = open('s.csv').read()", "assert ',,' not in text", LOAD, TOTAL],
    "by a program": [
        "import subprocess\nsubprocess.run(['grep', '-q', 'amount', 's.csv'], check=True)",
        LOAD, TOTAL],
    "on other data": [
        LOAD, dead("other = pd.read_csv('other.csv')"), dead("assert len(other)"), TOTAL],
    "one that failed": [LOAD, dead("assert df.region.is_unique"), TOTAL],
}

FAILURES = {
    "only what ran and is needed": [
        Cut(f"{LOAD}\nunused = 1\nprint(df.shape)\ndf = df.dropna()\ndf.haed()\ndf = None",
            f"{LOAD}\ndf = df.dropna()"), TOTAL],
    "a check before the error": [
        LOAD, Cut("assert len(df)\ndf['Amount']", "assert len(df)"), TOTAL],
    "one line": [LOAD, Cut("df = df.dropna(); df.haed(); df = None", "df = df.dropna()"), TOTAL],
    "within a block": [
        LOAD, Cut("if len(df):\n    df = df.dropna()\n    nope",
                  "if len(df):\n    df = df.dropna()"), TOTAL],
    "under a magic": [LOAD, Cut("%%time\ndf = df.dropna()\nnope", "df = df.dropna()"), TOTAL],
    "a change in the failed statement": [
        LOAD, Cut("df.dropna(inplace=True).head()", "df.dropna(inplace=True);"), TOTAL],
    "output that the reply rests on": [
        LOAD, Cut("print(df.amount.max())\nnope", "print(df.amount.max())"),
        "print(df.amount.sum())", Reply("One order makes up most of the 605.")],
    "a retry": [
        LOAD, dead("print(df.amount.max())\nprint(df.amount.summ())"),
        "print(df.amount.max())\nprint(df.amount.sum())", Reply("One order is most of the 605.")],
}

QUERIES = {
    "writes in any form": [
        CONNECT, f"con.execute('{DELETE}')", f"fix = '{DELETE}'", "cursor = con.cursor()",
        "cursor.execute(fix)", dead("cursor.execute('select * from s').fetchall()"), QUERY],
    "through a function": [
        CONNECT, "def sql(text):\n    return con.execute(text).fetchall()",
        dead("sql('select count(*) from s')"), dead("sql('select nope from s')"),
        f"sql('{DELETE}')", QUERY],
    "through pandas": [
        CONNECT, dead("pd.read_sql('select * from s', con)"),
        dead("pd.read_sql('select nope from s', con)"), QUERY],
    "a write before a typo": [
        CONNECT, Cut(f"con.execute('{DELETE}').fetchal()", f"con.execute('{DELETE}');"), QUERY],
    "a file that DuckDB has open": [
        "import duckdb\ncon = duckdb.connect('s.duckdb')",
        "con.sql(\"create table s as from 's.csv'\")", dead("con.sql('show tables')"),
        dead("con.sql('select nope from s')"), f"con.execute('{DELETE}')",
        dead("con.sql('from s').df()"), dead("con.table('s').describe()"), QUERY],
    "through SQLAlchemy": [
        LOAD, "import sqlalchemy as sa\nengine = sa.create_engine('sqlite:///s.db')",
        "df.to_sql('s', engine)", dead("sa.inspect(engine).get_table_names()"),
        dead("with engine.connect() as c:\n    print(c.execute(sa.text('select 1')).all())"),
        dead("pd.read_sql('select nope from s', engine)"),
        f"with engine.begin() as c:\n    c.execute(sa.text('{DELETE}'))",
        "df = pd.read_sql('select * from s', engine)", TOTAL],
    "rows fetched in a later cell": [
        CONNECT, "cursor = con.cursor()", dead("cursor.execute('select 1').fetchall()"),
        "cursor.execute('select amount from s')", "cursor.fetchone()",
        'rt.answer(f"The second is {cursor.fetchone()[0]}.")'],
    "a frame that DuckDB finds by name": [
        LOAD, "import duckdb\ntext = 'select sum(amount) from df'", "df = df.dropna()",
        dead("duckdb.sql('describe df')"), dead("duckdb.sql('select nope from df')"),
        'rt.answer(f"It is {duckdb.sql(text).fetchall()[0][0]}.")'],
}

CHANGES = {
    "an alias": [LOAD, "same = df", "same.dropna(inplace=True)", LOOK, TOTAL],
    "a copy": [LOAD, dead("trial = df.copy()"), dead("trial.dropna(inplace=True)"), TOTAL],
    "a table too large to compare": [
        "import numpy as np, pandas as pd\ndf = pd.DataFrame({'amount': np.ones(300_000) * 2})",
        TIDY, "n = tidy(df)", LOOK, dead("df.info()"), dead("print(df.describe())"),
        dead("trial = df.copy()\ntrial['amount'] = 0"), TOTAL],
    "either of two": [LOAD, "b = df.copy()", "(df if len(b) else b).dropna(inplace=True)", TOTAL],
    "what a function returns": [
        LOAD, "def current():\n    return df", "current().dropna(inplace=True)", TOTAL],
    "an alias that a function made": [
        LOAD, "def choose():\n    global chosen\n    chosen = df", "choose()",
        "chosen.dropna(inplace=True)", TOTAL],
    "an option in a variable": [LOAD, "yes = True", "df.dropna(inplace=yes)", TOTAL],
    "a function whose value is used": [LOAD, TIDY, "n = tidy(df)", TOTAL],
    "a function that is defined later": [
        LOAD, "def prepare(t):\n    return tidy(t)", TIDY, "n = prepare(df)", TOTAL],
    "an argument within a list": [
        LOAD, "def tidy(ts):\n    for t in ts:\n        t.dropna(inplace=True)",
        "tidy([df])", TOTAL],
    "a partial function": [
        LOAD, TIDY, "from functools import partial\ngo = partial(tidy)", "n = go(df)", TOTAL],
    "a named lambda": [LOAD, "tidy = lambda t: t.dropna(inplace=True)", "tidy(df)", TOTAL],
    "a lambda that is passed": [ROWS, "done = list(map(lambda r: r.pop('x', 0), rows))", SUM],
    "a bound method": [ROWS, "add = rows.extend", "nothing = add([])", SUM],
    "a closure": [
        LOAD, "def tidier(t):\n    def go():\n        t.dropna(inplace=True)\n    return go",
        "go = tidier(df)", "go()", TOTAL],
    "an argument that a function keeps": [
        LOAD, "tables = {}\ndef register(t):\n    tables['s'] = t", "register(df)",
        "tables['s'].dropna(inplace=True)", TOTAL],
    "a pattern": [
        ROWS, "match rows:\n    case [row, *_] if not row['n']:\n        row['n'] = 1", SUM],
    "a constructor": [
        LOAD, "class Tidy:\n    def __init__(self, t):\n        self.t = t\n"
        "        self.t.dropna(inplace=True)", "done = Tidy(df)", TOTAL],
    "items in a loop": [ROWS, "odd = [r for r in rows if r['n'] < 0]",
        "for row in odd:\n    row['n'] = 0", dead("print(rows[0])"), SUM],
    "the item of the pass before": [
        ROWS, "last = None\nfor row in rows:\n    if last and not row['n']:\n"
        "        last['n'] = 0\n    last = row", SUM],
    "a slice": [ARRAY, "part = x[:2]", "part[part < 0] = 0", dead("y = x * 2\ny[0] = 5"), MEAN],
    "a conversion that does not copy": [
        ARRAY, "same = x.astype(float, copy=False)", "same[same < 0] = 0", MEAN],
    "a library's function": [
        ARRAY, "np.putmask(x, x < 0, 0)", "np.nan_to_num(x, copy=False)", MEAN],
    "a grouping made before the change": [
        LOAD, "groups = df.groupby('region')", "df['amount'] = df['amount'].abs()",
        'rt.answer(f"{groups.amount.sum().idxmax()} leads.")'],
    "a name in a query's text": [
        LOAD, "low = 0\nrule = 'amount > @low'", "low = max(low, df.amount.min() - 10)",
        "df = df.query(rule)", TOTAL],
    "globals": [LOAD, "globals()['d' + 'f'].dropna(inplace=True)", TOTAL],
    "import *": [LOAD, "from tidying import *", "n = tidy(df)", LOOK, TOTAL],
    "a function from %run": [LOAD, "%run tidying.py", "n = tidy(df)", LOOK, TOTAL],
    "aliases from %run": ["%run loading.py", "same.dropna(inplace=True)", LOOK, TOTAL],
    "%run -i": [LOAD, "%run -i in_place.py", LOOK, TOTAL],
    "a function from %run -i": [LOAD, "%run -i later.py", "n = tidy_all()", LOOK, TOTAL],
    "exec of a file": [LOAD, "exec(open('in_place.py').read())", LOOK, TOTAL],
}
# fmt: on

_GROUPS = {
    "evidence": EVIDENCE,
    "checks": CHECKS,
    "failures": FAILURES,
    "queries": QUERIES,
    "changes": CHANGES,
}
CASES = {f"{kind}: {name}": case for kind, group in _GROUPS.items() for name, case in group.items()}
