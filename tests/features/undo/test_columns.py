"""The line on a cell's effects names the columns that changed."""

import pandas as pd

TEXT = pd.Series(["a"]).dtype  # It is `object` before pandas 3, and `str` since.
SETUP = """\
df = pd.DataFrame({"id": [1, 2, 3], "price": ["1", "x", "3"], "amount": [1.0, None, 3.0]})
p = pl.from_pandas(df)
other = pd.DataFrame({"id": [1, 2], "boss": ["a", "b"]})
"""
CASES = {
    "df = df.merge(other, how='left')\ndf['amount'] = float('nan')": (
        "df: added boss (1 missing), missing in amount (1 -> 3)"
    ),
    "df['price'] = pd.to_numeric(df.price, errors='coerce')": (
        f"df: retyped price ({TEXT} -> float64), missing in price (0 -> 1)"
    ),
    "df.loc[0, 'amount'] = None": "df: missing in amount (1 -> 2)",
    "df.drop(columns=['id', 'price'], inplace=True)": "df: dropped id, price",
    "df = df.dropna()": "df: 3 -> 2 rows, missing in amount (1 -> 0)",
    "df = df.tail(2)": "df: 3 -> 2 rows",
    "def f(t):\n    t['amount'] = t.amount.fillna(0)\nf(df)": "df: missing in amount (1 -> 0)",
    "df = pd.concat([df, df.id], axis=1)": "df: added id (number 2)",
    "df[list('abcdef')] = 0": "df: added a, b, c, d and 2 more",
    "df['a\\nb'] = 0": "df: added 'a\\nb'",
    "new = df.tail(2)": "new: 2 rows x 3 columns, missing in amount (1)",
    "p = p.with_columns(pl.col('price').cast(pl.Int64, strict=False), n=1).drop('id')": (
        "p: added n, dropped id, retyped price (String -> Int64), missing in price (0 -> 1)"
    ),
    "p.drop_in_place('id')": "p: dropped id",
}


def test_changes_by_column(session):
    session.run("import numpy as np, pandas as pd, polars as pl")
    found = {}
    for code in CASES:
        session.run(SETUP)
        found[code] = session.run(code).changes
    assert found == CASES

    session.run("t = p.select(m=pl.lit(1).cast(pl.Decimal(9, 2)), d=pl.datetime(2026, 1, 1))")
    code = "t = t.with_columns(t['m'].cast(pl.Decimal(9, 0)), t['d'].dt.replace_time_zone('UTC'))"
    assert session.run(code).changes == (
        "t: retyped m (Decimal(9, 2) -> Decimal(9, 0)), d (Datetime(us) -> Datetime(us, UTC))"
    )
    session.run("twice = pd.DataFrame([[1, 2, None]], columns=list('xyy'))")
    assert session.run("twice = twice.drop(columns='x')").changes == "twice: dropped x"

    session.run("big = pd.DataFrame({'a': np.random.default_rng(0).random(1_200_000)})")
    changes = session.run("big.loc[big.a < 0.25, 'a'] = None").changes
    assert changes.startswith("big: missing in a (about 0% -> about 2")
    assert "missing" not in session.run("big = big.sample(frac=1, random_state=0)").changes
