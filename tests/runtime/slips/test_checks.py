"""Each check warns of its slip with the right counts, and is silent on the code that is right."""

import json
import re

import pandas as pd

from kernel_agent import Session
from tests.scripted import run, say
from tests.support import cells, ours, rerun

DATA = """\
sales = pd.DataFrame({
    "id": [1, 2, 3, 4, 5],
    "region": ["North", "South", "North", "East", None],
    "price": ["10", "1,200", "30", "", "5"],
    "amount": [10, 20, 30, 45, 500],
    "day": ["01/02/2024", "03/04/2024", "05/05/2024", "06/07/2024", "08/09/2024"],
})
known = sales.dropna()
bosses = pd.DataFrame({"region": ["North", "South", "East"], "boss": list("abc")})
twice = pd.concat([bosses, bosses.head(1)])
two = pd.DataFrame({"region": ["North", "South"], "boss": list("ab")})
orders = pd.DataFrame({"order": [1, 2, 3], "shop": list("xxy"), "paid": [9, 9, 4], "price": 2})
lines = pd.DataFrame({"order": [1, 1, 1, 2, 2, 3], "item": list("abcaba"), "units": range(1, 7)})
p, p_bosses, p_twice, p_two = map(pl.from_pandas, (known, bosses, twice, two))
both, p_both = orders.merge(lines), pl.from_pandas(lines).join(pl.from_pandas(orders), on="order")
"""
FILES = {
    "semi.csv": "a;b;c\n1;2;3\n4;5;6\n",
    "decimals.csv": "a;b\n1,5;2,5\n3,5;4,5\n",
    "spaces.txt": "name size\nx 1\ny 2\nz 3\n",
    "titled.csv": "Sales,,\nregion,year,amount\nNorth,2020,1\nSouth,2021,2\n",
    "short-title.csv": "Sales\nregion,amount\nNorth,1\nSouth,2\n",
    "bare.csv": "North,12,1.5\nSouth,20,2.5\nEast,9,0.5\nWest,14,1.0\n",
    "good.csv": "region,amount\nNorth,1\nSouth,2\nEast,3\n",
    "total.csv": "region,n,m\nNorth,1,2\nSouth,2,3\nTotal,3,5\nSource: a survey,,\n",
    "stray.csv": "name,kind,,,\nx,a,,,\ny,b,,,\nz,c,,,\nw,d,,,\nv,e,f,,\n",
    "years.csv": "region,2020,2021\nNorth,2000,2100\nSouth,2050,1990\n",
    "names.csv": 'name\n"Lee, Ann"\n"Roy, Bo"\n',
    "dates.csv": "day,n\n01/02/2024,1\n01/03/2024,2\n",
    "helpers.py": "def north(table):\n    return table[table.region == 'north']\n",
}
REPEATED = "The join on `region` repeated 2 of the left table's 4 rows, giving 6"
DROPPED = "The join on `region` dropped 1 of the left table's 4 rows"
COPIES = "The sum of `paid` counts values more than once"
LOST = "turned 1 of the 5 values of `price` into missing values. They include '1,200'."
SLIPS = {
    "known.merge(twice, how='left')": REPEATED,
    "known.join(twice.set_index('region'), on='region')": REPEATED,
    "p.join(p_twice, on='region')": REPEATED,
    "twice.merge(known, how='right')": "repeated 2 of the right table's 4 rows, giving 6",
    "known.drop_duplicates('region').merge(twice)": "repeated 1 of the left table's 3 rows",
    "pd.merge(known, two)": f"{DROPPED}, which have no match. Unmatched keys include",
    "p.join(p_two, on='region')": DROPPED,
    "p[:3].join(p_twice[[0, 2, 3]].with_columns(n=1, m=2), on='region')": "dropped 1 of",
    "pd.DataFrame({'region': ['North'], 'n': 1, 'm': 2}).merge(known)": "2 of the right table's",
    "odd = bosses.replace('East', 'east')\nknown.merge(odd[odd.boss > 'a'])": "differ only in case",
    "for n in (4, 3):\n    known[:n].merge(twice)": "'North'. It happened again in this loop",
    "both['share'] = both.paid / both.units\nboth.paid.sum()": COPIES,
    "both['paid'] = both.paid / 100\nboth.paid.sum()": COPIES,
    "shared = both.assign(paid=both.paid / (both.order + 1))\nboth.paid.sum()": COPIES,
    "both.paid.sum()": f"{COPIES}: 3 of its 6 rows are copies that the join on `order` made.",
    "lines.merge(orders, how='left', validate='m:1')['paid'].fillna(0).sum()": "3 of its 6 rows",
    "both[both.units > 1].paid.sum()": "2 of its 5 rows",
    "both.loc[both.units > 2, 'paid'].sum()": "1 of its 4 rows",
    "both.groupby('shop').paid.sum()": COPIES,
    "both[both.units > 1][['shop', 'paid']].groupby('shop').sum()": "2 of its 5 rows",
    "both.groupby('shop').agg(n=('units', 'sum'), total=('paid', 'sum'))": COPIES,
    "both.pivot_table('paid', 'shop', aggfunc='sum')": COPIES,
    "orders.merge(lines).paid.mean()": "The mean of `paid` counts values more than once",
    "both.sum(numeric_only=True)": COPIES,
    "lines.assign(paid=1).merge(orders, on='order').paid_y.sum()": "The sum of `paid_y` counts",
    "lines.set_index('order').join(orders.set_index('order')).paid.sum()": COPIES,
    "p_both.filter(pl.col('units') > 1)['paid'].sum()": "2 of its 5 rows",
    "p_both.select(pl.sum('paid'))": COPIES,
    "p_both.group_by('shop').agg(total=pl.col('paid').sum())": COPIES,
    "p_both.drop('item').group_by(pl.col('shop')).sum()": COPIES,
    "known.merge(bosses.replace('East', 'east '), how='left')": "'East' did not match 'east '",
    "p.join(p_bosses.with_columns(region='boss'), on='region', how='left')": "no match for 4 of",
    "pd.to_numeric(sales.price, errors='coerce').fillna(0)": f"to_numeric {LOST}",
    "from pandas import to_numeric as number; number(sales.price, 'coerce')": LOST,
    "sales[['price']].apply(pd.to_numeric, errors='coerce')": LOST,
    "sales.region.map({'North': 1, 'South': None})": "map turned 1 of the 4 values of `region`",
    "sales.region.apply(lambda r: {'North': 1}.get(r))": "apply turned 2 of the 4 values",
    "pd.cut(sales.amount, [10, 50, 500])": "turned 1 of the 5 values of `amount`",
    "pd.Series(['$1', 2.5], name='x').str.strip('$')": "turned 1 of the 2 values of `x`",
    "sales.astype({'amount': 'int8'})": "astype(int8) overflowed on 1 of the 5 values of `amount`",
    "pd.Series(['yes', 'no'], name='x').astype(bool)": "made True of 1 of the 2 values",
    "pd.to_datetime(sales.amount)": "read the 5 numbers of `amount` as nanoseconds",
    "p.with_columns(n=pl.col('price').cast(pl.Int64, strict=False))": "turned 1 of the 4 values",
    "p.select(pl.col('price', 'id').cast(pl.Int32, strict=False))": "1 of the 4 values of `price`",
    "p.cast({'price': pl.Int64}, strict=False)": "cast turned 1 of the 4 values of `price`",
    "p['price'].str.to_integer(strict=False)": "turned 1 of the 4 values of `price`",
    "sales[sales.region == 'south']": "none of 5 rows. `region` (str) has values such as 'South',",
    "limit = 600\nsales.query('amount > @limit')": "`amount` (int64) runs from 10 to 500.",
    "sales.loc[lambda t: t.id > 9, 'amount'].sum()": "The filter left none of 5 rows.",
    "import helpers\nhelpers.north(sales)": "The filter left none of 5 rows.",
    "sales.assign(x=None).dropna()": "dropna left none of 5 rows.",
    "p.filter(pl.col('region') == 'Norht')": "has values such as 'North',",
    "p.lazy().filter(pl.col('id') > 9).collect()": "The filter left none of 4 rows.",
    "p.lazy().map_batches(lambda t: t.clear()).collect()": "The lazy query gave no rows.",
    "sales.groupby('region').amount.sum()": "left out 1 of 5 rows, in which `region` is missing",
    "sales.pivot_table('amount', 'region')": "left out 1 of 5 rows",
    "sales.price.sum()": "`price` is text, so sum joined and did not add its 5 values",
    "known.groupby('region').sum()": "`price` is text, so sum joined",
    "known.groupby('region').agg(total=('price', 'sum'))": "`price` is text, so sum joined",
    "sales.price * 2": "* repeated and did not multiply its 5 values",
    "sales.price + sales.price": "+ joined and did not add its 5 values",
    "sales['x'] = sales.groupby('day').amount.sum()": "dropped 5 of 5 values, and left 5 rows",
    "bosses.merge(pd.concat([bosses, bosses]), on='region')": "repeated 3 of the left table's 3",
    "pd.Series(['01/02/2024', '13/02/2024']).apply(pd.to_datetime)": "read one by one",
    "(sales.region == 'south').mean()": "'south' did not match 'South'",
    "sales.query('region != \"north\"')": "A value in the code is not in `region`",
    "sales[sales.region.isin(['East', 'North '])]": "'North ' did not match 'North'",
    "sales.region.replace({'EAST': 'E'})": "'EAST' did not match 'East'",
    "p.filter(pl.col('region').is_in(['East', 'north']))": "'north' did not match",
    "pd.concat([bosses, two.rename(columns=str.title)])": "kept `region` and `Region` apart",
    "pd.concat([sales.tail(2), two], axis=1)": "none of the 4 found a match",
    "pd.concat([sales[1:3], two], axis=1)": "tables of 2 rows gave 3, with gaps",
    "pd.concat([sales.tail(3), bosses], axis=1, join='inner')": "kept 1 of 3 rows",
    "known.sort_values('price')": "sort_values went by the alphabet",
    "sales.price.idxmax()": "idxmax went by the alphabet",
    "sales.price.replace(',', '')": "but is a part of some. ',' did not match '1,200'.",
    "(pd.Series(['Female characters']) == 'female').sum()": "but is a part of some",
    "pd.to_datetime(['6/17/68', '6/17/99'], format='%m/%d/%y')": "1 of 2 dates have a year of two",
    "sales.price.max()": "max went by the alphabet",
    "p.select('price', 'id').sum()": "`price` is text, so sum gave null",
    "with warnings.catch_warnings(action='ignore'):\n    sales['amount'][0] = 1": "temporary copy",
    "sales['amount'].replace(10, 0, inplace=True)": "temporary copy",
    "sales.dropna()\nlen(sales)": "`sales.dropna()` changed nothing",
    "p.with_columns(x=1)\np.width": "`p.with_columns(x=1)` changed nothing",
    "def tidy(t):\n    t.dropna()\n    return t\ntidy(sales)": "`t.dropna()` changed nothing",
    "for _, row in sales.iterrows():\n    row['amount'] = 0": "a copy that iterrows made",
    "sales.loc[sales.id > 9, 'amount'] = 0": "changed nothing: none of 5 rows matches",
    "sales.double = sales.amount * 2": "set an attribute, and added no column",
    "sales.rename(columns={'Amount': 'n'})": "there is no column `Amount`",
    "sales.rename({'amount': 'n'})": "without columns=, it renames rows",
    "pd.to_datetime(sales.day)": "4 of 5 dates in `day` were read with the month first, but none",
    "pd.to_datetime(['01/02/2024', '13/02/2024'], format='mixed')": "1 were read with the month",
    "pd.to_datetime(['2024-02-01'], dayfirst=True)": "were read as year, day, month",
    "pd.read_csv('dates.csv', parse_dates=['day'])": "'01/02/2024' became 2 January 2024",
    "p.select(pl.col('day').str.to_date())": "3 of 4 dates in `day` were read with the day first",
    "pl.read_csv('dates.csv', try_parse_dates=True)": "2 of 2 dates in `day`",
    "pd.read_csv('semi.csv')": "semi.csv was read as 1 column, but its lines have 3 fields",
    "pd.read_csv('decimals.csv')": "2 fields that are separated by ';'",
    "pl.read_csv('spaces.txt')": "2 fields that are separated by spaces",
    "pd.read_csv('titled.csv')": "2 of the 3 columns of titled.csv have no name",
    "pl.read_csv('titled.csv')": "The real header seems to be row 1 of what was read",
    "pd.read_csv('short-title.csv')": "has 1 field and its rows have 2",
    "pd.read_csv('bare.csv')": "The 3 column names of bare.csv look like a row of data",
    "pd.read_csv('total.csv')": "total.csv seems to end with 2 rows of totals or notes",
    "pl.read_csv('total.csv')": "They begin with 'Total'",
    "pd.read_csv('good.csv', header=None)": "looks like a header, so 1 column of numbers",
}
RIGHT = [
    "n = both.groupby('order').item.transform('size')\nboth = both.astype({'paid': float})\n"
    "both.loc[:, 'paid'] = both.paid.div(n)\nboth.paid.sum()",
    "both['paid'] = both.paid / both.groupby('order').item.transform('size')\nboth.paid.sum()",
    "p_both.with_columns(pl.col('paid') / pl.len().over('order'))['paid'].sum()",
    "known.merge(bosses)",
    "known.merge(bosses.head(2), how='left')",
    "bosses.merge(pd.concat([known, known]))",
    "known.head(2).merge(bosses)",
    "known.merge(bosses[['region']].iloc[:1])",
    "known.merge(bosses[bosses.boss != 'c'])",
    "chosen = bosses.query('boss < \"c\"').rename(columns={'boss': 'head'})\nchosen.merge(known)",
    "top = known.groupby('region').amount.sum().nlargest(2).reset_index()\nbosses.merge(top)",
    "p.join(p_bosses.filter(pl.col('boss') != 'c'), on='region')",
    "known.merge(bosses.assign(rank=[2, 1, 3]).sort_values('rank').iloc[:2])",
    "p.join(p_bosses.sort('boss').head(1), on='region')",
    "known.merge(rt.sql(\"select region, boss as b, 1 n from bosses where boss = 'b'\"))",
    "sales.merge(pd.DataFrame({'id': [2], 'why': 'audit'}))",
    "orders.merge(pd.DataFrame({'refund_id': [7, 8, 9], 'order': [1, 1, 2]}))",
    "both.units.sum(), orders.paid.sum(), both.price.sum(), both.isna().sum()",
    "lines.merge(orders).paid.mean(), orders.merge(lines).groupby('order').paid.mean()",
    "both.drop_duplicates('order').paid.sum(), both.groupby('order').paid.first().sum()",
    "both.groupby('item').paid.sum()",
    "both.groupby('shop').sum(numeric_only=True)['units']",
    "(both.paid * both.units).sum(), (both.paid > 5).sum(), both[['paid', 'units']].sum(axis=1)",
    "both['paid'] *= both.units\nboth.paid.sum()",
    "lines.order.map(orders.set_index('order').paid).sum()",
    "(p_both['paid'] * p_both['units']).sum(), p_both.unique('order')['paid'].sum()",
    "p_both.group_by('item').agg(pl.col('paid').sum()), p_both.select(pl.sum('units'))",
    "sales['x'] = known.amount",
    "sales.id.astype(str) + sales.amount.astype(str)",
    "known.merge(twice, validate='m:m')",
    "known.merge(bosses, how='cross')",
    "bosses.assign(x=[[1, 2], [3], [4]]).explode('x')",
    "p.join(p_bosses, on='region')",
    "p.join(p_bosses.head(1), on='region', how='semi')",
    "pd.to_numeric(sales.price.str.replace(',', ''), errors='coerce')",
    "sales[pd.to_numeric(sales.price, errors='coerce').isna()]",
    "sales.region.map({'North': 1}).fillna(0)",
    "(sales.amount / 7).astype(int)",
    "p.with_columns(pl.col('id').cast(pl.Float64).shift(1))",
    "sales[sales.amount.isna()]",
    "wrong = sales[sales.amount < 0]\nassert len(wrong) == 0",
    "[len(sales[sales.region == name]) for name in ('West', 'North', 'Centre')]",
    "sales.groupby('region', dropna=False).amount.sum()",
    "sales.groupby('region', dropna=True).amount.sum()",
    "known[['region', 'day', 'amount']].groupby('region').sum()",
    "sales.region.max(), sales.sort_values('region'), pd.concat([bosses, two], axis=1)",
    "sales.day.replace('/', None), sales.price.replace('10', '')",
    "sales.region.isin(['North', 'north', 'West']), sales.region == 'West'",
    "p.with_columns(pl.col('region').replace({'North': 'south'}))",
    "sales.head()\nsales.fillna('')\nsales.dropna()",
    "sales.loc[pd.col('amount') > 20], sales[pd.col('amount') > 20]",
    "print(sales[sales.amount < 0])",
    "known.groupby('region').amount.sum().sort_values()\nprint(1)",
    "pd.read_csv('stray.csv')",
    "def drop(names):\n    names.replace('a', 'b')\n    return 1\ndrop('a')",
    "kept = []\nfor _, row in sales.iterrows():\n    row['amount'] = 0\n    kept.append(row)",
    "sales.amount = sales.amount * 2",
    "sales.rename(columns={'amount': 'n'}, inplace=True)",
    "pd.to_datetime(sales.day, format='%d/%m/%Y')",
    "pd.to_datetime(sales.day, dayfirst=False)",
    "pd.to_datetime(['01/02/2024', '01/13/2024'])",
    "p.select(pl.col('day').str.to_date('%d/%m/%Y'))",
    "[pd.read_csv(name) for name in ('good.csv', 'years.csv', 'names.csv')]",
    "pd.read_csv('bare.csv', header=None), pl.read_csv('bare.csv', has_header=False)",
    "pd.read_csv('good.csv', index_col=0)",
]
if pd.__version__ < "3":  # Text is `object`, a chained `inplace` works, and there is no `pd.col`.
    SLIPS = {code: said.replace("(str)", "(object)") for code, said in SLIPS.items()}
    del SLIPS["sales['amount'].replace(10, 0, inplace=True)"]
    RIGHT = [code for code in RIGHT if "pd.col(" not in code and "region.max()" not in code]
IMPORTS = "import warnings, pandas as pd, polars as pl\n"


def write_files(work):
    for name, text in FILES.items():
        (work / name).write_text(text)


def test_slips_are_warned_of_and_right_code_is_not(work, session):
    write_files(work)
    # The cell that imports the library is watched too.
    first = session.run(f"{IMPORTS}{DATA}known.merge(twice)")
    assert first.warnings[0].startswith(REPEATED) and f"[Warning: {REPEATED}" in first.text
    wrong = {}
    for code, expected in [*SLIPS.items(), *((code, None) for code in RIGHT)]:
        result = session.run(DATA + code)
        is_right = any(expected in w for w in result.warnings) if expected else not result.warnings
        if result.status != "ok" or "Checking for slips" in result.text or not is_right:
            wrong[code] = result.text[-700:]
    assert not wrong, json.dumps(wrong, indent=1)
    assert len(session.run("sales[sales.region == 'south']").warnings) == 1


def test_no_warning_quotes_a_value_when_values_are_kept_back(work, model, configure):
    write_files(work)
    configure("[data]\nvalues = false")
    with Session("s.ipynb") as session:
        session.run(IMPORTS)
        for code in SLIPS:
            result = session.run(f"{DATA}{code}\n0")
            said = " ".join([*result.warnings, result.changes])
            assert result.warnings, code
            # A warning may quote the cell's own code.
            values = ("North", "South", "East", "1,200", "500", "2024", "2020", "1.5")
            assert not [value for value in values if value in said and value not in code], said


NAMES_FROM_VALUES = [
    "wide = d.pivot_table(index='shop', columns='who', values='paid')",
    "wide = pd.get_dummies(d, columns=['who']).where(d.paid > 1)",
    "wide = d.set_index('who').T\nwide[wide.columns[0]] = None",
    "for who in d.who:\n    d[who] = None",
    "wide = pl.read_csv('d.csv').pivot('who', index='shop', values='paid')",
    "wide = rt.sql('pivot d on who using sum(paid) group by shop')\nagain = rt.sql('from wide')",
    "print(rt.describe(wide), rt.describe(d.set_index('who').iloc[0]))",
    "totals = wide.astype(str).sum()",
    "wide['Zed']",
    "bare = pd.read_csv('bare.csv')\nbare['new'] = None\nbare = bare.where(bare.isna())",
]


def test_a_name_that_was_made_from_a_value_is_kept_back(work, model, configure):
    rows = [f"Zeda{'bcdef'[n]},{'uv'[n % 2]},{n},\n" for n in range(5)]
    (work / "d.csv").write_text("who,shop,paid,remarks\n" + "".join(rows))
    (work / "bare.csv").write_text("Zedag,12,1.5\nSouth,20,2.5\nEast,9,0.5\nWest,14,1.0\n")
    configure("[data]\nvalues = false")
    load = f"{IMPORTS}d = pd.read_csv('d.csv')"
    model.script(*map(run, [load, *NAMES_FROM_VALUES]), say("Done."))
    with Session("s.ipynb") as session:
        session.ask("Look.")
        said = model.requests[-1].text
        assert "missing in remarks (5)" in said and "missing in <name kept back> (1)" in said
        assert "Its columns: 'shop', '<name kept back>'." in said
        assert not re.findall(r".*Zeda.*", said)
        listed = session.run(
            "import sys\nsys.modules['_kernel_agent.kernel_info'].variables()"
        ).text
        assert "who, shop, paid, remarks and 5 more" in listed and "Zeda" not in listed


def test_the_checks_can_be_switched_off(work, model, configure):
    configure("[data]\nwarnings = false")
    with Session("s.ipynb") as session:
        assert not session.run(f"{IMPORTS}{DATA}known.merge(twice)").warnings


UNCHANGED = [
    f"{IMPORTS}{DATA}from pandas import read_csv, to_numeric",
    "import inspect, pickle, traceback\nprint(pickle.loads(pickle.dumps(read_csv)) is pd.read_csv)",
    "print(inspect.signature(pd.cut), inspect.getsource(pd.cut)[:60], pd.cut.__doc__[:60])",
    "print(sales[['id', 'amount']].agg('sum', axis=1).tolist())",
    "def above(limit):\n    return sales.query('amount > @limit')\nprint(above(40), above(900))",
    "with warnings.catch_warnings(record=True, action='always') as seen:\n"
    "    pd.to_datetime(['13/01/2024'])\n    sales['amount'][0] = 1\n"
    "print([(w.category, w.lineno, w.message.args, 'pandas' in w.filename) for w in seen])",
    "try:\n    to_numeric(sales.price)\nexcept ValueError as error:\n"
    "    print(error, [frame.name for frame in traceback.extract_tb(error.__traceback__)])",
    "try:\n    sales.groupby(nothing=1)\nexcept TypeError as error:\n    print(error)",
    "import weakref\nbig = sales.copy()\nalive = weakref.ref(big)\nbig[big.id > 9]\n"
    "big.merge(twice).shape\ndel big\nprint(alive() is None)",
    "pl.set_random_seed(1)\nrank, n = pl.col('n').rank('random'), pl.DataFrame({'n': [0] * 99})\n"
    "print(n.lazy().select(rank).collect()[0, 0], n.select(rank.cast(int))[0, 0])\n"
    "print(n.select(rank)['n'].to_list())",
    "print(known.merge(twice), p.join(p_twice, on='region').sort('id', 'boss'))",
]


def test_watched_code_prints_what_it_does_in_stock_jupyter(work, session):
    for code in UNCHANGED:
        assert session.run(code).status == "ok"
    session.close()

    def printed(path):
        ran = [cell for cell in cells(path, None) if ours(cell).get("status")]
        return ["".join(output.get("text", "") for output in cell.outputs) for cell in ran]

    watched = printed("session.ipynb")
    assert len(watched) == len(UNCHANGED) and all(watched[1:])
    assert watched == printed(rerun("session.ipynb"))
