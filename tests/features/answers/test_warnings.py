"""An unresolved warning is shown beside the answers that rest on its data, and no others."""

import json

from kernel_agent import Session, export_notebook, replay
from tests.scripted import run, say
from tests.support import cells, cli, ours, read_valid

SALES = "region,price,amount\nNorth,10,1\nSouth,$20,2\nNorth,30,3\n"
LOAD = """\
import pandas as pd, polars as pl
df = pd.read_csv("sales.csv")
bosses = pd.DataFrame({"region": ["North", "North", "South"], "boss": list("abc")})
p = pl.from_pandas(df)"""
JOIN = "m = df.merge(bosses)"
LOSE = "df['n'] = pd.to_numeric(df.price, errors='coerce')"
KEEP = "df['n'] = pd.to_numeric(df.price.str.strip('$'))"
LOSE_P = "p = p.with_columns(pl.col('price').cast(pl.Int64, strict=False).alias('n'))"
KEEP_P = "p = p.with_columns(pl.col('price').str.strip_chars('$').cast(pl.Int64).alias('n'))"

# The cells before the answer, the answer's expression, and a word of the warning behind it.
CASES = [
    ([JOIN, "total = m.amount.sum()"], "total", "repeated"),
    ([f"{JOIN}\ntotal = df.amount.sum()"], "total", None),
    ([JOIN, "m = df.merge(bosses.drop_duplicates('region'))"], "m.amount.sum()", None),
    ([JOIN, "total = m.amount.sum()", "m = df"], "total", "repeated"),
    ([JOIN, "def total():\n    return m.amount.sum()"], "total()", "repeated"),
    (["def joined():\n    return df.merge(bosses)", "m = joined()"], "len(m)", "repeated"),
    (["def j(t):\n    return t.merge(bosses)", "u = j(df[:1])\nv = j(df)"], "len(v)", "giving 5"),
    ([LOSE, "key = 'n'", "by = df.groupby(key, dropna=False).amount.sum()"], "by.max()", "to_num"),
    ([JOIN, "m.to_csv('m.csv')", "again = pd.read_csv('m.csv')"], "len(again)", "repeated"),
    ([f"{JOIN}\n1 / 0"], "len(m)", "repeated"),
    ([JOIN, "1 / 0\nm = df"], "len(m)", "repeated"),
    ([], "len(df.merge(bosses))", "repeated"),
    (["print(df[df.region == 'West'])"], "df.amount.sum()", None),
    ([LOSE], "df.n.sum()", "to_numeric"),
    ([LOSE], "df.groupby('region')['amount'].sum().max() + len(df)", None),
    ([LOSE], "df.dropna().amount.sum()", "to_numeric"),
    ([LOSE, "top = df[df.amount > 0]"], "top['n'].sum()", "to_numeric"),
    ([LOSE, "kept = df.dropna()"], "kept.amount.sum()", "to_numeric"),
    ([LOSE, "r = rt.sql('select avg(n) a from df')"], "r.a[0]", "to_numeric"),
    (["df.loc[df.amount > 9, 'amount'] = None"], "df.price.count()", None),
    (["df['b'] = pd.cut(df.amount, 2)", "r = rt.sql('select b from df')"], "len(r)", None),
    ([LOSE, KEEP], "df.n.sum()", None),
    ([LOSE, "df['n'] = df['n'].fillna(0)"], "df.n.sum()", "to_numeric"),
    ([LOSE, "df['twice'] = df.n * 2", KEEP], "df.twice.sum()", "to_numeric"),
    (["same = df", LOSE], "same.n.sum()", "to_numeric"),
    ([LOSE_P], "p['n'].sum()", "conversion"),
    ([LOSE_P], "p['amount'].sum()", None),
    ([LOSE_P, KEEP_P], "p['n'].sum()", None),
    (["df.drop(0)\nprint(1)"], "len(df)", "changed nothing"),
    (["df.drop(0)\nprint(1)", "df = df.drop(0)"], "len(df)", None),
]


def test_a_warning_follows_its_data_to_the_answer(work, model, session):
    (work / "sales.csv").write_text(SALES)
    wrong = []
    for steps, expression, word in CASES:
        model.script(*map(run, [LOAD, *steps, f'rt.answer(f"It is {{{expression}}}.")']))
        result = session.ask("Go.")
        assert result.output.startswith("It is")
        if [word in text for text in result.warnings] != ([True] if word else []):
            wrong.append((steps, expression, result.warnings))
    assert not wrong


def test_typed_and_submitted_answers_get_their_warnings(work, model):
    (work / "sales.csv").write_text(SALES)
    with Session("s.ipynb") as session:
        model.script(run(LOAD), run(f"{JOIN}\nprint(m.amount.sum() * 111)"), say("It is 1110."))
        (warning,) = session.ask("How much?").warnings
        assert f"[Warning: {warning}]" in model.requests[-1].last
        model.script(run("print(df.amount.sum() * 111)"), say("It is 666."))
        assert not session.ask("And without the join?").warnings
        assert "Unresolved" not in model.requests[-1].text
        model.script(run("m.boss.mode()[0]"), say("The first one."))
        assert session.ask("Who?").warnings == [warning]
        model.script(run("rt.submit(len(m))"))
        assert session.ask("Submit it.").warnings == [warning]
    first, second, _ = cells("s.ipynb", "assistant")
    assert "Unresolved warning:** `The join on region repeated 2 of" in first.source
    assert ours(first)["warnings"][0]["kind"] == "join_repeats" and "warnings" not in ours(second)


def test_the_command_line_shows_both_warnings_and_values_stay_text(work, model):
    (work / "sales.csv").write_text(SALES.replace("$20", "<img src=x>`[a](b)"))
    model.script(run(f"{LOAD}\n{LOSE}"), run('rt.answer(f"It is {df.n.sum()}.")'))
    done = cli("ask", "How much?", "--json", "--session", "s.ipynb")
    assert json.loads(done.stdout)["warnings"][0].startswith("to_numeric turned 1 of the 3")
    assert "Warning: to_numeric" in done.stderr and "Unresolved warning" in done.stderr
    for kind in ("html", "report"):
        export_notebook("s.ipynb", to=kind, output="page.html")
        page = (work / "page.html").read_text()
        assert "Unresolved warning" in page and "&lt;img src=x&gt;" in page
        assert "<img src=x" not in page and 'href="b"' not in page
        (work / "page.html").unlink()


def test_a_later_run_has_the_warnings_of_its_own_data(work, model, session):
    (work / "sales.csv").write_text(SALES)
    model.script(run(f"{LOAD}\n{LOSE}"), run('rt.answer(f"It is {df.n.sum()}.")'))
    session.ask("How much?")
    session.close()
    assert export_notebook("session.ipynb", output="clean.ipynb").verdict == "verified"

    def notes(path):
        return [cell.source for cell in read_valid(path).cells if "Unresolved" in cell.source]

    (note,) = notes("clean.ipynb")
    assert "1 of the 3 values" in note
    (work / "sales.csv").write_text(SALES + "East,?,4\n")
    result = replay("clean.ipynb", compare=False, output="second.ipynb")
    (note,) = notes("second.ipynb")
    assert "2 of the 4 values" in note and "2 of the 4 values" in result.summary
    (work / "sales.csv").write_text(SALES.replace("$", ""))
    replay("clean.ipynb", compare=False, output="third.ipynb")
    assert not notes("third.ipynb")
    for name, has_warning in (("second", True), ("third", False)):
        export_notebook(f"{name}.ipynb", to="report", output=f"{name}.html")
        assert ("Unresolved warning" in (work / f"{name}.html").read_text()) == has_warning
