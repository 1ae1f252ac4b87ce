"""What an analyst types, in four styles of work on the same two files.

Every step changes the data that all later answers come from. Most steps and all checks do nothing
on the tidy files of the session, so an export can't tell by running them that they matter.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Question:
    name: str
    expression: str
    first_try: str
    """A mistaken expression, which the analyst corrects."""
    reply: str


@dataclass(frozen=True)
class Style:
    load: tuple
    steps: tuple
    """Each is one or more cells, separated by a line `#--`."""
    checks: tuple
    looks: tuple
    typos: tuple
    """Statements that fail before they change anything."""
    writes: tuple
    questions: tuple


def _questions(*pairs):
    replies = {
        "revenue": "Revenue came to {}.",
        "best_region": "{} sells the most.",
        "paid_share": "The paid share of the units is {}.",
        "gap": "The gap to the target is {}.",
    }
    return tuple(
        Question(name, *pair, reply)
        for (name, reply), pair in zip(replies.items(), pairs, strict=True)
    )


FRAMES = Style(
    load=(
        "import pandas as pd",
        "df = pd.read_csv('orders.csv')",
        "targets = pd.read_csv('targets.csv')",
    ),
    steps=(
        "df.drop_duplicates(inplace=True)",
        "df = df.drop_duplicates('id')",
        "df.dropna(subset=['qty', 'price'], inplace=True)",
        "df['qty'] = df['qty'].fillna(1)",
        "df.loc[df['qty'] < 0, 'qty'] = 0",
        "df['region'] = df['region'].str.strip().str.title()",
        "df = df[df['product'] != 'lamp'].reset_index(drop=True)",
        "if df['price'].isna().any():\n    df = df.fillna({'price': df['price'].median()})",
        "for frame in [df]:\n    frame['price'] = frame['price'].abs()",
        "def cap(table):\n    table['qty'] = table['qty'].clip(upper=20)\n#--\ncap(df)",
        "orders = df\n#--\norders.fillna({'status': 'paid', 'qty': 2}, inplace=True)",
        "sheets = {'orders': df}\n#--\nsheets['orders'].dropna(inplace=True)",
        "limit = 50\n#--\nlimit = 500\n#--\ndf = df.query('price < @limit')",
        "bad = df.index[df['price'] <= 0]\nprint(len(bad), 'bad rows')\n#--\n"
        "df.drop(bad, inplace=True)",
        "df.drop_duplicates().to_csv('tidy.csv', index=False)\n#--\ndf = pd.read_csv('tidy.csv')",
        "df.update(df[['qty']].abs())",
        "def tidy():\n    global df\n    df = df[df['qty'] < 50]\n#--\ntidy()",
        "%%time\ndf.drop_duplicates(subset=['id'], keep='last', inplace=True)",
        "try:\n    df['qty'].astype(int)\nexcept ValueError:\n    df.dropna(inplace=True)",
        "df.eval('price = abs(price)', inplace=True)",
        "df.rename(columns=lambda name: name.removesuffix('_new'), inplace=True)",
        "df.columns = df.columns.str.removesuffix('_new')\ndf.head(2)",
        "def prune(table):\n    before = len(table)\n    table.dropna(inplace=True)\n"
        "    return before - len(table)\n#--\nprint(prune(df), 'rows dropped')",
        "class Book:\n    def __init__(self, table):\n        self.table = table\n"
        "    def tidy(self):\n        self.table.drop_duplicates(inplace=True)\n#--\n"
        "book = Book(df)\n#--\nbook.tidy()",
        "def fill(table):\n    table['qty'] = table['qty'].fillna(3)\n    return table\n#--\n"
        "df.pipe(fill).head(2)",
        "df.dropna()\n#--\ndf = _",
        "small = lambda table: table[table['qty'] < most]\n#--\nmost = 15\n#--\ndf = small(df)",
        "rules = []\n#--\nrules.append('qty > 0')\n#--\nfor rule in rules:\n"
        "    df = df.query(rule)",
    ),
    checks=(
        "assert not df.duplicated().any()",
        "assert df['id'].is_unique, 'an order is there twice'\nprint('ids are unique')",
        "if df['price'].isna().any():\n    raise ValueError('a price is missing')",
        "missing = int(df['qty'].isna().sum())\nprint(missing, 'missing')\n#--\n"
        "assert missing == 0",
        "pd.testing.assert_series_equal(df['qty'], df['qty'].abs())",
        "import numpy as np\nnp.testing.assert_array_less(df['price'].fillna(0), 1000)",
        "def require(ok, why):\n    if not ok:\n        raise ValueError(why)\n#--\n"
        "require(df['region'].notna().all(), 'no region')",
        "def inspect():\n    assert df['status'].isin(['paid', 'refunded']).all()\n#--\ninspect()",
        "df.merge(df[['id']], on='id', validate='one_to_one').shape",
        "for column in ['qty', 'price']:\n    assert (df[column] >= 0).all(), column",
        "counts = df['id'].value_counts()\n#--\nassert counts.max() == 1",
        "import sys\nif df['id'].duplicated().any():\n    sys.exit('an order is there twice')",
        "raw = pd.read_csv('orders.csv')\nassert raw.notna().all().all()\nraw.tail(2)",
        "def checked(table):\n    assert table['qty'].between(0, 20).all()\n    return table\n"
        "#--\ndf.pipe(checked).shape",
    ),
    looks=(
        "df.head()",
        "df.describe()",
        "df.info()",
        "print(df['product'].value_counts())",
        "trial = df.copy()\ntrial['qty'] = 0\nprint(trial['qty'].sum())",
        "wide = df.pivot_table(index='region', columns='product', values='qty')\nwide",
        "df.dropna().shape",
        "df.sample(3)",
        "print(sorted(set(df['status'])))",
    ),
    typos=(
        "assert len(df) == 1000",
        "df.haed()",
        "print(df['Region'].unique())",
        "df = df.merge(target, on='region')",
    ),
    writes=(
        "df.groupby('region')['qty'].sum().to_csv('units.csv')",
        "with open('note.txt', 'w') as file:\n    file.write(f'{len(df)} orders')",
    ),
    questions=_questions(
        ("round(float((df['qty'] * df['price']).sum()), 2)", "float(df['price'].sum())"),
        ("df.groupby('region')['price'].sum().idxmax()", "df['region'].mode()[0]"),
        (
            "round(float(df.loc[df['status'] == 'paid', 'qty'].sum() / df['qty'].sum()), 3)",
            "float((df['status'] == 'paid').mean())",
        ),
        (
            "round(float(targets['target'].sum() - (df['qty'] * df['price']).sum()), 2)",
            "float(targets['target'].mean())",
        ),
    ),
)

ROWS = Style(
    load=(
        "import csv, json\nfrom collections import Counter\nfrom pathlib import Path",
        "def read(name):\n    with open(name) as file:\n        return list(csv.DictReader(file))",
        "rows, targets = read('orders.csv'), read('targets.csv')",
        "def amount(row):\n    return float(row['qty'] or 0) * float(row['price'] or 0)",
    ),
    steps=(
        "rows = list({row['id']: row for row in rows}.values())",
        "rows[:] = [row for row in rows if all(row.values())]",
        "for row in rows:\n    if not row['qty']:\n        row['qty'] = '1'",
        "for row in rows:\n    row['region'] = row['region'].strip().title()",
        "def mend(row):\n    row['price'] = row['price'].lstrip('-')\n#--\n"
        "for each in rows:\n    mend(each)",
        "huge = [row for row in rows if amount(row) > 900]\n#--\n"
        "for row in huge:\n    row.update(qty='1')",
        "seen = set()\nfor row in list(rows):\n    if row['id'] in seen:\n"
        "        rows.remove(row)\n"
        "    seen.add(row['id'])",
        "rows = [row for row in rows if row['product'] != 'lamp']",
        "by_id = {row['id']: row for row in rows}\n#--\nfor key in by_id:\n"
        "    by_id[key]['qty'] = by_id[key]['qty'].lstrip('-')",
        "Path('tidy.json').write_text(json.dumps([r for r in rows if r['price']]))\n#--\n"
        "rows = json.loads(Path('tidy.json').read_text())",
        "[row.update(status='paid') for row in rows if not row['status']];",
        "while amount(rows[-1]) <= 0:\n    rows.pop()",
        "for row in rows:\n    for key in list(row):\n"
        "        row[key.removesuffix('_new')] = row.pop(key)",
        "groups = {}\nfor row in rows:\n    groups.setdefault(row['id'], []).append(row)\n#--\n"
        "for group in groups.values():\n    for extra in group[1:]:\n        extra['qty'] = '0'",
        "def amount(row):\n    return abs(float(row['qty'] or 1) * float(row['price'] or 0))",
    ),
    checks=(
        "assert len({row['id'] for row in rows}) == len(rows)",
        "for row in rows:\n    if not row['price']:\n"
        "        raise ValueError('a price is missing')",
        "def validate(table):\n    assert all(amount(row) > 0 for row in table)\n#--\n"
        "validate(rows)",
        "blank = sum(not row['region'] for row in rows)\n#--\nassert not blank, blank",
        "import unittest\nunittest.TestCase().assertLess(max(map(amount, rows)), 1000)",
    ),
    looks=(
        "rows[:2]",
        "print(len(rows), 'rows')",
        "print(Counter(row['product'] for row in rows))",
        "largest = sorted(rows, key=amount)[-1]\nprint(largest)",
        "trial = [dict(row, qty='0') for row in rows]\nprint(trial[0])",
    ),
    typos=("rows.head()", "print(rows[0]['Region'])", "rows = sorted(rows, key=amuont)"),
    writes=("Path('ids.json').write_text(json.dumps([row['id'] for row in rows]))",),
    questions=_questions(
        ("round(sum(map(amount, rows)), 2)", "sum(float(row['price']) for row in rows)"),
        ("max(rows, key=amount)['region']", "rows[0]['region']"),
        (
            "round(sum(int(r['qty'] or 0) for r in rows if r['status'] == 'paid')"
            " / sum(int(r['qty'] or 0) for r in rows), 3)",
            "sum(row['status'] == 'paid' for row in rows)",
        ),
        (
            "round(sum(int(row['target']) for row in targets) - sum(map(amount, rows)), 2)",
            "int(targets[0]['target'])",
        ),
    ),
)

SQLITE = Style(
    load=(
        "import sqlite3\nimport pandas as pd\ncon = sqlite3.connect(':memory:')",
        "for name in ('orders', 'targets'):\n"
        "    pd.read_csv(f'{name}.csv').to_sql(name, con, index=False)",
        "def one(query):\n    return con.execute(query).fetchone()[0]",
    ),
    steps=(
        "con.execute('DELETE FROM orders WHERE qty IS NULL OR price IS NULL');",
        "con.execute('UPDATE orders SET qty = abs(qty)')\ncon.commit()",
        "con.execute('''\n    -- Keep the first of each order.\n    DELETE FROM orders\n"
        "    WHERE rowid NOT IN (SELECT min(rowid) FROM orders GROUP BY id)''');",
        "cursor = con.cursor()\n#--\n"
        "cursor.execute('UPDATE orders SET qty = 1 WHERE qty IS NULL');",
        "fix = 'UPDATE orders SET price = -price WHERE price < 0'\n#--\ncon.execute(fix);",
        "con.execute(\"DELETE FROM orders WHERE product = 'lamp'\");",
        "con.execute('WITH big AS (SELECT id FROM orders WHERE qty > 20) '\n"
        "            'DELETE FROM orders WHERE id IN (SELECT id FROM big)');",
        "def sql(query):\n    return con.execute(query).fetchall()\n#--\n"
        "sql('DELETE FROM orders WHERE price > 500 RETURNING id')",
        "for column in ('region', 'status'):\n"
        "    con.execute(f'DELETE FROM orders WHERE {column} IS NULL')",
        "con.executemany('DELETE FROM orders WHERE qty > ?', [(30,)]);",
        "con.execute('CREATE TABLE tidy AS SELECT DISTINCT * FROM orders');\n#--\n"
        "con.execute('DROP TABLE orders');\n#--\n"
        "con.execute('ALTER TABLE tidy RENAME TO orders');",
    ),
    checks=(
        "assert one('SELECT count(*) - count(DISTINCT id) FROM orders') == 0",
        "blank = one('SELECT count(*) FROM orders WHERE price IS NULL')\n#--\nassert blank == 0",
        "if con.execute('SELECT id FROM orders WHERE qty < 0').fetchall():\n"
        "    raise ValueError('a quantity is negative')",
    ),
    looks=(
        "con.execute('SELECT * FROM orders ORDER BY 1 LIMIT 3').fetchall()",
        "one('SELECT count(DISTINCT product) FROM orders')",
        "con.execute('SELECT status, count(*) FROM orders GROUP BY 1 ORDER BY 1').fetchall()",
    ),
    typos=("con.execute('SELECT regoin FROM orders').fetchall()", "one('SELECT 1 FROM order_s')"),
    writes=(
        "with open('count.txt', 'w') as file:\n"
        "    print(one('SELECT count(*) FROM orders'), file=file)",
    ),
    questions=_questions(
        (
            "one('SELECT round(sum(qty * price), 2) FROM orders')",
            "one('SELECT max(price) FROM orders')",
        ),
        (
            "one('SELECT region FROM orders GROUP BY 1 ORDER BY sum(price) DESC, 1')",
            "one('SELECT max(region) FROM orders')",
        ),
        (
            "one(\"SELECT round(1.0 * sum(qty) FILTER (WHERE status = 'paid') / sum(qty), 3)"
            ' FROM orders")',
            "one('SELECT count(status) FROM orders')",
        ),
        (
            "round(one('SELECT sum(target) FROM targets')"
            " - one('SELECT sum(qty * price) FROM orders'), 2)",
            "one('SELECT max(target) FROM targets')",
        ),
    ),
)

DUCKDB = replace(
    SQLITE,
    load=(
        "import duckdb\ncon = duckdb.connect()",
        "con.sql(\"CREATE TABLE orders AS FROM 'orders.csv'\")\n"
        "con.sql(\"CREATE VIEW targets AS FROM 'targets.csv'\")",
        "def one(query):\n    return con.sql(query).fetchall()[0][0]",
    ),
    steps=(
        *SQLITE.steps,
        "con.sql('CREATE OR REPLACE TABLE orders AS SELECT DISTINCT * FROM orders')",
    ),
    looks=(*SQLITE.looks, "con.sql('DESCRIBE orders')"),
)

STYLES = (FRAMES, ROWS, SQLITE, FRAMES, ROWS, FRAMES, DUCKDB)
