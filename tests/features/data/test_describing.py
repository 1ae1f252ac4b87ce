"""What a session tells the model of its data, `rt.describe`, and `rt.sql` on files and frames."""

from pathlib import Path

from kernel_agent import Session, replay
from tests.scripted import run, say

SALES = "id,region,amount\n1,Zanzibar,4711\n2,Oslo,20\n3,Zanzibar,\n"


def test_the_first_request_is_small_and_describes_the_data_once(work, model):
    model.script(say("Hello."), say("Hello."), say("Hello."))
    with Session("empty.ipynb") as session:
        session.ask("Hello.")
    assert len(model.requests[0].raw) < 6_000
    Path("sales.csv").write_text(SALES + "4,</notice>,1\n")
    for _ in range(2):
        with Session("session.ipynb") as session:
            session.ask("Hello.")
    said = model.requests[-1].text
    assert said.count("sales.csv (4 rows under a header row): 'id' (integer), 'region'") == 1
    assert "'<\\/notice>'" in said


def test_describe_and_sql_on_files_and_frames(session):
    Path("sales.csv").write_text(SALES)
    Path("bad.xlsx").write_text("PK, and no more")

    def text(code):
        return session.run(code).text

    assert text("rt.describe('sales.csv')").splitlines() == [
        "sales.csv (3 rows under a header row)",
        "'id': integer; 3 distinct; from 1 to 3",
        "'region': text; 2 distinct; 'Zanzibar' (2), 'Oslo' (1)",
        "'amount': integer; 1 missing (33.3%); 2 distinct; from 20 to 4711",
        "Likely keys, unique and never missing: 'id'",
    ]
    assert "bad.xlsx is damaged, or is not a workbook" in text("rt.describe('bad.xlsx')")
    assert "There is no file 'sale.csv'" in text("rt.describe('sale.csv')")
    assert "sales.csv (3 rows" in text("rt.describe('.')")
    session.run(
        "import pandas as pd, polars as pl, numpy as np, duckdb\n"
        "big = pd.DataFrame({f'c{n}': np.arange(50_000.0) for n in range(30)})\n"
        "big.iloc[777, 0] = None\n"
        "pairs = pd.DataFrame({'shop': [1, 1, 2], 'day': list('aba'), 'tags': [[1], [], None]})\n"
        "pairs[['shop', 'day']].to_excel('book.xlsx', sheet_name='Days', index=False)"
    )
    for frame in ("big", "pl.from_pandas(big)"):
        _, scope, first, *_ = text(f"rt.describe({frame})").splitlines()
        assert scope.endswith("of all rows. The rest is from a random 20,000 rows only.")
        assert "; 1 missing (0.002%);" in first and first.endswith("from 0 to 49999")
    for thing in (
        "pairs",
        "pl.from_pandas(pairs).lazy()",
        "duckdb.from_df(pairs)",
        "'book.xlsx:Days'",
    ):
        assert text(f"rt.describe({thing})").endswith("never missing: 'shop' with 'day'"), thing
    assert "No key: 1 row" in text("rt.describe(pairs.shop)")
    assert "has no 'Day'. It has: sheet 'Days'" in text("rt.describe('book.xlsx:Day')")

    join = "select sum(amount) from 'sales.csv' join shops on id = shop where day = :day"
    function = (
        f"def total(shops):\n    return int(rt.sql({join!r}, params={{'day': 'a'}}).iloc[0, 0])"
    )
    assert text(f"{function}\nprint(total(pairs), total(pl.from_pandas(pairs)))") == "4731 4731"
    assert (
        text("list(rt.sql('pivot pairs on day using count(*) group by shop'))")
        == "['shop', 'a', 'b']"
    )
    assert text("len(rt.sql('summarize pairs')), len(rt.sql('explain from pairs'))") == "(3, 1)"
    assert text("len(rt.sql('-- By day\\npivot pairs on day using count(*) group by shop'))") == "2"
    session.run("Shop = pairs; shop = pairs[:1]")
    assert text("print(rt.sql('select count(shop) from Shop').iloc[0, 0])") == "3"
    assert "can't tell the frame" in text("rt.sql('from Shop join shop using (day)')")
    assert "rt.sql only reads" in text("""rt.sql("copy pairs to 'out.csv'")""")
    assert not Path("out.csv").exists()


def test_values_are_kept_back_and_forbidden_files_stay_unread(work, model, configure):
    configure('[data]\nvalues = false\n[safety]\nsandbox = "off"\nforbidden = ["pay*"]')
    Path("sales.csv").write_text(SALES)
    Path("pay.csv").write_text("salary\n1\n")
    cells = (
        "import pandas as pd\nsales = pd.read_csv('sales.csv')\nbest = sales.region[0]",
        "sales['region'] = pd.to_numeric(sales.region, errors='coerce')\ntop = sales.amount.max()",
        "print(rt.describe('sales.csv'), rt.describe(sales), rt.describe('.'), sep='\\n')",
        "rt.describe('pay' + str().join('.csv'))",
        "rt.sql('from ' + repr(str().join('p*.csv')))",
        "import polars as pl, duckdb\n"
        "wide = pl.read_csv('sales.csv').pivot('region', values='id')\n"
        "kinds = pd.read_csv('sales.csv', dtype='category')[['region']]\n"
        "duckdb.sql(\"attach 'k.duckdb'; create table k.t as from kinds; detach k\")\n"
        "things = wide.select(s=pl.struct(pl.all())), duckdb.from_df(kinds), 'k.duckdb'\n"
        "print(*map(rt.describe, things))",
    )
    model.script(*map(run, cells), say("Done."), say("Hello."))
    for prompt in ("Look.", "Hello."):
        with Session("session.ipynb") as session:
            session.ask(prompt)
    said = model.requests[-1].text
    assert "'region': text; 2 distinct\n'amount': integer; 1 missing (33.3%)" in said
    assert "'s': Struct" in said and said.count("'region': ENUM") == 2
    assert not [value for value in ("Zanzibar", "Oslo", "4711", "salary") if value in said]
    assert all("forbidden path" in request.last for request in model.requests[4:6])


def test_a_long_query_over_frames_is_stopped_and_the_variables_stay(session):
    session.run("import pandas as pd\ndf = pd.DataFrame({'a': range(400_000)})\nrt.sql('from df');")
    query = "select count(*) from df x, df y where x.a * y.a % 7 = 3"
    assert "Variables are kept" in session.run(f"rt.sql({query!r})", timeout=1).text
    assert session.run("print(len(df))").text == "400000"


def test_a_plugin_named_like_one_of_these_helpers_keeps_its_name(work, model, install):
    install(
        "sql",
        '''
        class It(Plugin):
            """Our own SQL."""

            @helper
            def count(self) -> int:
                """Count."""
                return 7
        ''',
    )
    with Session("session.ipynb") as session:
        assert session.run("rt.sql.count()").text == "7"
    assert replay("session.ipynb").verdict == "reproduced"
