"""Exports of an analyst's sessions, run again on next month's data."""

from pathlib import Path

import pytest

from kernel_agent.api.reproduce import export_notebook, replay
from tests.export.selection.cases import CONNECT, DELETE, FILES, LOAD
from tests.export.sessions import code_cells, printed, record, write_files
from tests.scripted import run, say
from tests.support import read_valid

SALES = FILES["s.csv"]
TOTAL = "print(df.amount.sum())"


@pytest.fixture(autouse=True)
def sales(work):
    write_files(work, {"s.csv": SALES})


def exported(session, verdict="verified"):
    result = export_notebook(session, output="clean.ipynb")
    assert result.verdict == verdict, result.summary
    return [cell.source for cell in code_cells("clean.ipynb")]


def error_on(text, work):
    """The error at which the export stops, when its input holds this text."""
    write_files(work, {"s.csv": text})
    result = replay("clean.ipynb", compare=False)
    outputs = [output for cell in code_cells(result.output) for output in cell.outputs]
    assert not result.ok and not any(map(printed, code_cells(result.output)))
    return [output.ename for output in outputs if output.output_type == "error"]


def test_an_assert_stops_the_export_on_doubled_rows(work, model):
    cells = [LOAD, "assert not df.duplicated().any()", TOTAL]

    assert exported(record(model, cells, answer="The total is 605.")) == cells
    assert error_on(SALES + SALES.partition("\n")[2], work) == ["AssertionError"]


def test_a_typo_hides_no_later_error(work, model):
    ran = f"{LOAD}\ndf = df[df['region'] != 'West']"
    session = record(model, [f"{ran}\ndf.haed()", TOTAL], answer="The total is 105.")

    assert exported(session) == [ran, TOTAL]
    assert "raises-exception" not in (work / "clean.ipynb").read_text()
    assert error_on(SALES.replace("region", "area"), work) == ["KeyError"]


def test_the_evidence_for_a_claim_in_words_stays(work, model):
    cells = [LOAD, "print(df.groupby('region').amount.sum().idxmax())", "print(len(df))"]
    session = record(model, cells, answer="West sells the most, across 5 orders.")
    write_files(work, {"s.csv": SALES.replace("500", "5")})

    assert exported(session, "unverified") == cells


def test_a_figure_stays_computed_when_the_prompt_has_it_too(session, model):
    cells = [LOAD, TOTAL, "df.plot.bar(figsize=(1, 1));"]
    model.script(*map(run, cells), say("Yes, 605."))
    session.ask("Is the total 605? Plot it.")

    assert exported(session.path) == cells


def test_a_chance_match_drops_nothing(model):
    cells = ["print(94/730)", "print(-0.213, 0.129)"]

    assert exported(record(model, cells, answer="The rate is 12.9%.")) == cells


def test_a_cut_cell_shows_all_that_it_printed_or_nothing(session, model):
    printing = "for n in (1, 2):\n    print(n)\nprint('more')"
    cells = [f"{printing}\nnope", "m = 3\nprint('unneeded')\nnope", "print(2 * 21)"]
    model.script(*map(run, [*cells, "rt.answer(f'{n + m} or 42.')"]))
    session.ask("How many?")

    assert exported(session.path)[:3] == [printing, "m = 3", cells[2]]
    assert list(map(printed, code_cells("clean.ipynb")))[:2] == ["1\n2\nmore\n", ""]
    assert "Typed into the answer, so the same on any data: `42`" in Path("clean.ipynb").read_text()


def test_queries_go_and_writes_stay(model):
    write = f"con.execute('{DELETE}');"
    total = "print(con.execute('select sum(amount) from s').fetchone()[0])"
    looks = ["select name from sqlite_master", "select * from s limit 2", "select nope from s"]
    cells = [CONNECT, *(f"con.execute({sql!r}).fetchall()" for sql in looks), write, total]

    assert exported(record(model, cells, answer="The total is 605.")) == [CONNECT, write, total]


def test_work_that_stopped_half_way_is_named_if_the_results_use_it(model):
    cells = ["found = []", "for n in (2, 1, 0):\n    found.append(2 / n)", "print(sum(found))"]

    result = export_notebook(record(model, cells, answer="It is 3.0."))

    assert result.verdict == "unverified"
    assert "failed part of the way through changing `found`" in result.reason


def test_work_that_stopped_half_way_goes_if_a_retry_made_it_good(model):
    loop = "for n in {}:\n    found[n] = 2 / n"
    cells = [
        "found = {}",
        loop.format((2, 1, 0)),
        loop.format((2, 1)),
        "print(sum(found.values()))",
    ]

    assert exported(record(model, cells, answer="It is 3.0.")) == [cells[0], *cells[2:]]


def test_an_export_says_what_was_typed_and_which_check_failed(session, model):
    retried = "assert len(rows) == 2"
    first = [
        f"rows = ['West', 'East', 'East']\n{retried}",
        "assert 'North' in rows",
        f"rows = sorted(set(rows))\n{retried}",
        "print(*rows, len(rows) * 21)",
        "rt.answer(f'Of all {len(rows)}, East is ahead of West, by {len(rows) / 7:.3f}.')",
    ]
    in_function = "def tell():\n    rt.answer(f'{len(rows) * 21} in all.')\ntell()"
    model.script(*map(run, [*first, in_function]), say("East is ahead by 0.286."))
    for question in ("Who beats West?", "How many?", "By how much?"):
        session.ask(question)

    result = export_notebook(session.path, output="clean.ipynb")

    assert result.verdict == "verified", result.summary
    assert result.notes == [
        "A check failed in the session and cannot be kept: `assert 'North' in rows`."
    ]
    assert ("0.286", "matched") in [(claim.text, claim.status) for claim in result.claims]
    flags = [c.source for c in read_valid("clean.ipynb").cells if "Typed into" in c.source]
    assert flags == ["> Typed into the answer, so the same on any data: `East`"]
