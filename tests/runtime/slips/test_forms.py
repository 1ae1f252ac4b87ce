"""The less usual ways to write each slip are warned of too, and the right code like them is not."""

import json

from tests.runtime.slips.test_checks import IMPORTS

DATA = """\
import numpy as np
c = pl.col
original = pd.DataFrame({
    "region": ["North", "South", "North", "East", None],
    "year": [2020, 2020, 2021, 2021, 2022],
    "price": ["10", "1,200", "30", "4", "5"],
    "amount": [10.5, 20, 0.29, 45, 500],
    "day": ["01/02/2024", "03/04/2024", "25/05/2024", "06/07/2024", "08/09/2023"],
    "when": pd.to_datetime(["2024-01-02", "2024-02-01", None, "2024-03-05", "2024-04-01"]),
})
p = pl.from_pandas(original)
bosses = pl.DataFrame({"region": ["North", "South", "East", "North"], "boss": list("abcd")})
panel = pd.DataFrame({"shop": list("xxxyyy"), "year": [1, 2, 3] * 2, "n": range(6)})
calls = []
def counted(value):
    calls.append(value)
    return value
"""
FILES = {
    "semi.csv": "a;b;c\n1;2;3\n4;5;6\n",
    "good.csv": "region,amount\nNorth,1\nSouth,2\nEast,3\n",
    "zips.csv": "zip,town\n00501,a\n10001,b\n",
    "codes.csv": "code,damage,note\nNA,None,NA\nFR,Minor,NA\nDE,Major,good\n",
    "ragged.csv": "a,b\n1,2\n3,4,5\n6,7\n",
    "late.csv": "a,b\n1,2\n3,4\nx,5\n",
    "survey.csv": "id,smokes,drinks\n,Response,Response\n" + "1,Yes,No\n2,No,Yes\n" * 15,
    "commas.csv": "a;b\n1,5;x\n3,25;y\n",
    "colons.txt": "a:b:c\n1:2:3\n",
    "days.csv": "day\n01/02/2024\n13/02/2024\n",
    "log.csv": "2020-01-01,2000\n2020-01-02,5\n2020-01-03,7\n2020-01-04,6\n",
}
LOST = "turned 1 of the 5 values of `price` into missing values"
ALPHABET = "went by the alphabet"
COPY = "changed a temporary copy"
SLIPS = {
    # Lazy queries and the steps within expressions.
    "p.lazy().join(bosses.lazy(), on='region', how='left').collect()": "repeated 2 of the left",
    "query = p.lazy().rename({'region': 'r'})": None,
    "query.join(bosses.lazy(), left_on='r', right_on='region')": "dropped 1 of the left",
    "p.lazy().select(c('price').cast(int, strict=False).sum()).collect()": LOST,
    "p.lazy().group_by('year').agg(c('price').max()).collect()": ALPHABET,
    "pl.scan_csv('good.csv').filter(region='north').select(pl.len()).collect()": "none of 3 rows",
    "pl.scan_csv('semi.csv').collect()": "semi.csv was read as 1 column",
    "p.with_columns(c('price').cast(int, strict=False).fill_null(0) * 2)": LOST,
    "p.filter(c('price').str.to_integer(strict=False) > 5)": LOST,
    "p.select(pl.when(c('year') == 2020).then(1).when(c('year') == 2021).then(2))": "no otherwise",
    "p.select(c('amount').cast(int))": "cut the fraction off 2 of the 5 values of `amount`",
    "p.select((c('region') == 'West').sum())": "holds for none of 5 rows",
    "p.select(c('region').str.contains('north').mean())": "in another case",
    "df.assign(n=[1, None, 3, 4, 5]).pivot_table('n', 'region')": "1 of the 4 rows with a value",
    "p.filter(c('region') != 'North', c('year') > 2020)": "also left out 1 of 5 rows",
    "p.filter(c('region') != 'North')": "also left out 1 of 5 rows, in which `region` is null",
    "p.filter(c('price') > '2')": f"the comparison {ALPHABET}",
    "p.select(c('price') + c('price'))": "+ joined and did not add",
    "p.select(c('region').replace('N', 'x'))": "replace changed none of the 5 values",
    "p.lazy().group_by('year').len().join(pl.LazyFrame({'year': [2020, 2020], 'n': 1}), 'year')": (
        "repeated 1 of the left table's 3 rows"
    ),
    "p.top_k(1, by='price')": ALPHABET,
    "p.with_columns(pl.when(c('year') > 2020).then(0).otherwise(c('amount')))": "`literal`",
    "pl.DataFrame({'x': ['$1']}).select(c('x').str.replace('$', ''))": "as a regular expression",
    "p.join(bosses.with_columns(region='boss'), on='region', how='semi')": "left none of 5 rows",
    "p.select(c('day').str.to_date('%m/%d/%Y', strict=False))": "1 of 5 dates fit only the other",
    # Joins and alignment.
    "panel[panel.year == 1].merge(panel, on='shop')": "`year` may belong among the keys",
    "pd.DataFrame({'k': ['St. Paul', 'x']}).merge(pd.DataFrame({'k': ['St Paul', 'x'], 'n': 1}), "
    "how='left')": "'St. Paul' did not match 'St Paul'",
    "(df.amount[:3] / df.amount[2:]).mean()": "3 and 3 values by index. 4 had no match",
    "df.loc[df.year == 2021, 'amount'] = pd.Series([1.0, 2.0])": "dropped 2 of 2 values",
    "df.groupby('year').amount.sum().reindex(['2020', '2021'])": "'2020' did not match 2020",
    "pd.DataFrame({'shop': ['x'], 'size': 3}).merge(panel, how='left')": "dropped 3 of the right",
    "panel.merge(pd.DataFrame({'year': [1, 2, 3], 'v': 'a'}).head(2))": (
        "dropped 2 of the left table's 6 rows"
    ),
    # Conversions.
    "df.year.astype('int16') * 100": "Arithmetic in int16 overflowed on 5 of 5 values",
    "df.amount.astype(int).sum() / 2": "cut the fraction off 2 of the 5 values",
    "(df.amount * 100).astype(int)": "took 1 off, for want of round, 1 of the 5 values",
    "pd.Series([123456789], name='id').astype('float32')": "changed by 1 or more 1 of the 1",
    "pd.Series([1, None], name='x').astype(bool)": "made True of 1 of the 2 values",
    "df.price.str.extract(r'(\\d+)')": "only the start of the number in 1 of the 5 values",
    "tens = df.price.str.extract(r'(\\d\\d)')": "turned 2 of the 5 values",
    "df.region.map({'north': 1, 'South': 2, 'East': 3}).fillna(0)": "map turned 2 of the 4",
    "df[['region']].map({'North': 1}.get)": "map turned 2 of the 4 values of `region`",
    "df.apply(lambda r: 'big' if r['amount'] > 20 else None, axis=1)": "apply turned 3 of the 5",
    "pd.Categorical(df.region, ['North', 'South'])": "categories turned 1 of the 4 values",
    "pd.to_datetime(pd.Series([1_700_000_000]), unit='ms')": "all are dates in January 1970",
    "pd.read_csv('zips.csv').zip": "1 of its first 2 codes lost their leading zeros",
    "pd.read_csv('codes.csv').code": "1 of the 3 values of `code` are a word that pandas reads as",
    "pd.read_csv('codes.csv', usecols=['damage'])": "It is 'None'",
    "pd.read_csv('ragged.csv', on_bad_lines='skip')": "1 of the file's 3 rows were skipped",
    "pl.read_csv('late.csv', infer_schema_length=2, ignore_errors=True)": "1 of the 3 values",
    # Conditions.
    "(df.year == '2020').sum()": "differs from some only in its type",
    "df[df.price.isin([10, '30'])]": "10 did not match '10'",
    "df[df.region.isin(['Soutth', 'East'])]": "'Soutth' did not match 'South'",
    "np.where(df.region == 'West', 1, 0)": "holds for none of 5 rows",
    "df.region.str.contains('NORTH').sum()": "in another case",
    "df[df.region != np.nan]": "compared with a missing value",
    "[len(df[df.region == name]) for name in ('north', 'South')]": "'north' did not match",
    "df.set_index('year').loc[2022:2020]": "left none of 5 rows",
    "df.groupby('year').filter(lambda g: len(g) > 2)": "filter left none of 5 rows",
    "df.filter(like='Amount')": "filter left none of 6 columns",
    "df.amount.where(df.year > 2030).sum()": "where kept none of 5 rows",
    "df[(df.year < 2021) & (df.amount > 0) & (df.year > 2021)]": "left none of 5 rows",
    "(df.year > 2030).mean()": "holds for none of 5 rows. It runs from 2020 to 2022.",
    "p.select(c('amount').filter(c('year') > 2030).sum())": "holds for none of 5 rows",
    # Groups.
    "df.set_index('region').groupby(level=0).amount.sum()": "left out 1 of 5 rows",
    "df.groupby(pd.Grouper(key='when', freq='MS')).amount.sum()": "in which `when` is missing",
    "df.resample('MS', on='when').amount.sum()": "resample left out 1 of 5 rows",
    "df.region.value_counts(normalize=True)": "value_counts left out 1 of 5 rows",
    "df.value_counts(['region', 'year']).sum()": "left out 1 of 5 rows",
    # Text.
    "2 * df.price": "* repeated and did not multiply",
    "df.groupby('year').price.max()": f"max {ALPHABET}",
    "df.price.rank()": f"rank {ALPHABET}",
    "df.sort_values(['year', 'price'])": ALPHABET,
    "df[df.price > '2']": f"the comparison {ALPHABET}",
    "df.day.max()": f"{ALPHABET} for its 5 dates",
    "df.groupby('year').sum(numeric_only=True)": "`price` is text, so sum left out its 5 values",
    "max(df.price)": f"max {ALPHABET}",
    "np.sum(df.price)": "sum joined and did not add",
    # Changes that have no effect.
    "df['amount'].round()\n0": "was not kept",
    "df.price.apply(lambda text: text.strip())\n0": "was not kept",
    "def tidy(t):\n    t = t.dropna()\n    return t\ntidy(df)\n0": "`tidy(df)` changed nothing",
    "def tidy(t):\n    t = t[t.year > 2020]\ntidy(df)": "which tidy does not return",
    "for t in [df, panel]:\n    t = t.dropna()": "changed only the loop's variable",
    "for _, g in df.groupby('year'):\n    g['amount'] = 0": "a copy that groupby made",
    "late = df[df.year > 2020]\nlate['amount'] = 0\ndf.amount.sum()": "`late`, which is a copy",
    "df[df.year > 2020].dropna(inplace=True)": COPY,
    "df[df.year > 2020].amount = 0": COPY,
    "df.loc[df.year > 2020, 'amount'] == 0\n0": "it compares, and does not assign",
    "df.loc[df.year > 2020, 'Amount'] = 0": "made a new column, and left `amount` as it was",
    "df['amount'] = df.amount.sort_values()": "undid the new order",
    "df.update(pd.DataFrame({'amount': [1.0]}, index=['a']))": "update changed nothing",
    "df.rename(columns={'year': 'y', 'Price': 'p'})": "no column `Price`, but there is `price`",
    "df.drop(columns='Year', errors='ignore')": "no column `Year`",
    "df.price.str.replace('[$,]', '')": "as plain text, and not as a regular expression",
    "df.replace('north', 'N')": "'north' did not match 'North'",
    "df.region.replace({'N': 1, 'S': 2})": "replace changed none of the 5 values of `region`",
    "df.region.str.replace('north', 'N')": "not in another case",
    "df = df.fillna({'Region': 'x'})": "named no column, and left `region` as it was",
    "df[df.year > 2020]\nrows = len(df)": "was not kept",
    # Dates and headers.
    "pd.to_datetime(['1/1/20', '2/1/20', '1/2/20', '2/2/20'], format='%m/%d/%y')": "exchanged",
    "pd.to_datetime(['01/02/20', '03/04/21'], yearfirst=True)": "a year of two digits first",
    "pl.Series(['25/12/20']).str.to_date('%d/%m/%Y')": "one of the first century",
    "pd.read_csv('days.csv', parse_dates=['day'])": "parse_dates left all 2 values of `day` as",
    "pd.read_csv('commas.csv', sep=';')": "has decimal commas, so 1 column",
    "pd.read_csv('colons.txt')": "3 fields that are separated by ':'",
    "pl.read_csv('log.csv', new_columns=['day', 'n'])": "replaced the file's first line",
    "df[df.when >= '01/02/2024']": "'01/02/2024' in the code was read as 2 January",
    "df[df.when >= pd.Timestamp('01/02/2024')]": "'01/02/2024' in the code",
    "df.day.apply(pd.Timestamp)": "4 were read with the month first and 1 with the day first",
    "pd.DatetimeIndex(df.day)": "with the month first and 1 with the day first",
    "pd.to_datetime(df.day, format='%d/%M/%Y')": "%M, which is minutes",
    "pd.to_datetime([f'1/{n}/2020' for n in range(1, 13)], format='%m/%d/%Y')": "may be months",
    "pd.read_csv('survey.csv')": "looks like a header or a part of one",
    "pd.read_csv('log.csv')": "look like a row of data",
}
RIGHT = [
    "p.filter(c('region') != 'North', year=2020)",
    "p.filter((c('region') != 'East') & (c('year') < 2022))",
    "p.lazy().join(bosses.unique('region').lazy(), on='region', how='left').collect()",
    "p.lazy().join(bosses.lazy().filter(boss='b'), on='region').collect()",
    "faulty = p.lazy().filter(c('nothing') > 1).select('x')",
    "calls.clear()\nq = p.lazy().select(c('year').map_elements(counted, int).cast(str))\n"
    "q = q.filter(c('year') > '1')\nassert not calls",
    "p.select(pl.coalesce(c('price').cast(int, strict=False), 0))",
    "p.select(c('amount').round().cast(int), c('region').str.contains('North').sum())",
    "p.filter(c('region').ne_missing('North')), p.filter((c('region') != 'x') | (c('year') > 0))",
    "p.select(pl.when(c('year') == 2020).then(c('amount')).sum())",
    "p.select(c('price').str.split(',').list.eval(pl.element().cast(int)))",
    "panel.groupby('shop', as_index=False).n.sum().merge(panel, on='shop')",
    "ratios = df.amount / df.amount[:3], df.amount[:3].add(df.amount[2:], fill_value=0)",
    "df.amount[:3] / df.amount[2:]",
    "df[(df.region == 'South') & (df.year > 2020) & (df.amount > 0)]",
    "panel.merge(pd.DataFrame({'year': [1, 2, 3], 'score': [9, 5, 1]}).head(2))",
    "df.loc[df.year == 2021, 'amount'] = df.amount * 2",
    "df.groupby('year').amount.sum().reindex(range(2021, 2025))",
    "df.amount.round().astype(int), df.amount.astype('float32')",
    "df.region.map({'North': 1}).fillna(0), df.price.str.extract('(,)')",
    "pd.read_csv('zips.csv').town",
    "pd.read_csv('zips.csv', dtype=str).zip, pd.read_csv('codes.csv', usecols=['note'])",
    "(df.region == '?').sum(), df[df.region != 'Total'], df.region.isin(['North', 'West'])",
    "df[df.region == 'NaN']",
    "[df[name].value_counts(normalize=True) for name in df]",
    "counts = df.region.value_counts()",
    "print((df.year > 2030).sum())",
    "df.sort_index(axis=0)\ndf.dropna().head().sort_index()",
    "pd.read_csv('good.csv', names=['r', 'n'], header=0)",
    "df.sort_values(['year', 'region']), df.max(numeric_only=True), df[df.region > 'F']",
    "df.price.apply(print)\ndf.year.apply(counted)\n0",
    "def fill(t):\n    t['x'] = 1\n    return t\nfill(df)\n0",
    "parts = []\nfor _, g in df.groupby('year'):\n    g['x'] = 0\n    parts.append(g)",
    "df.rename(columns={'region': 'name'}, inplace=True)\ndf.index.name = 'row'",
    "df.year.apply(lambda year: counted(year))\ndf.year.apply(calls.count)\n0",
    "p.write_parquet('p.pq')\nq = pl.scan_parquet('p.pq').filter(year=2020)\n"
    "p.select('year').write_parquet('p.pq')\nassert q.collect().shape == (2, 1)",
    "[len(df[df.region == name]) for name in (df.region[0], df.region[0].lower())]",
    "for t in [df]:\n    t['x'] = 1",
    "late = df[df.year > 2020]\nlate['amount'] = 0\nlate.amount.sum(), df.amount.sum()",
    "df.loc[df.year > 2020, 'amount2'] = 0",
    "df.price.str.replace('$', ''), df.replace('North', 'N'), df.replace('?', None)",
    "df[df.when >= '2024-02-01'], df[df.when >= '01/01/2024']",
    "pd.to_datetime(df.day, dayfirst=True)",
]


def test_other_forms_of_the_slips_are_warned_of_and_right_code_is_not(work, session):
    for name, text in FILES.items():
        (work / name).write_text(text)
    session.run(IMPORTS + DATA)
    wrong = {}
    for code, expected in [*SLIPS.items(), *((code, None) for code in RIGHT)]:
        result = session.run(f"df = original.copy()\n{code}")
        is_right = any(expected in w for w in result.warnings) if expected else not result.warnings
        if result.status != "ok" or "Checking for slips" in result.text or not is_right:
            wrong[code] = result.text[-700:]
    assert not wrong, json.dumps(wrong, indent=1)
