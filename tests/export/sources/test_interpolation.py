from types import SimpleNamespace

import pandas
import pytest
from markdown_it import MarkdownIt

from kernel_agent.export.sources import interpolation
from kernel_agent.export.sources.linking import PrintedNumbers
from kernel_agent.notebook.cells import Cell, Role

LOAD = "sales = load()\nbest = max(sales, key=sales.get)\nrate = sales[best] / sum(sales.values())"


def answer(*codes, data=None):
    """Run the cells after `LOAD`. Returns the answer, its values, its sources and the cells."""
    said, cells = [], [Cell.code(code, Role.CALL) for code in (LOAD, *codes)]
    names = {"rt": SimpleNamespace(answer=said.append)}
    names["load"] = lambda: dict(data or {"New York": 1870, "Oslo": 730})
    for cell in cells:
        exec(cell.source, names)
    numbers = PrintedNumbers()
    values = interpolation.values_in(said[0], numbers.tracer.follow(cells)[cells[-1].id].answers)
    return said[0], values, numbers.sources(said[0], cells, values), cells


def hows(*codes):
    return [(s["text"], s.get("expression") or s["how"]) for s in answer(*codes)[2]]


@pytest.mark.parametrize(
    "code",
    [
        'rt.answer(f"{best} has {rate:.1%}.")',
        'text = f"{best} has "\ntext += f"{rate:.1%}."\nrt.answer(text)',
        'rt.answer(best + " has " + f"{rate:.1%}.")',
        'rt.answer("\\n".join([f"**{best}**", f"Share: {rate:.1%}"]))',
        'from textwrap import *\nrt.answer(dedent(f"""\n  {best}\n  Has {rate:.1%}\n""").strip())',
        'if rate < 0.5:\n  rt.answer(f"{sales}")\nelse:\n  rt.answer(f"{best} has {rate:.1%}.")',
    ],
)
def test_each_value_is_sourced_to_its_expression(code):
    assert hows(code) == [("New York", "best"), ("71.9%", "rate")]


def test_a_number_typed_into_a_librarys_setting_is_not_in_what_the_library_computes():
    setting = "import pandas as pd\npd.options.display.max_columns = 730"
    code = 'least = pd.Series(sales).min()\nrt.answer(f"It sold {least}.")'
    with pandas.option_context("display.max_columns", 20):
        assert hows(setting, code) == [("730", "least")]


def test_a_value_names_the_cells_behind_it():
    *_, [source], cells = answer("other = 1", "gap = 1 - rate", 'rt.answer(f"It is {gap:.1%}.")')
    load, _, gap, said = (cell.id for cell in cells)
    assert (source["how"], source["cell_id"]) == ("computed", gap)
    assert source["cells"] == [load, gap, said]


@pytest.mark.parametrize(
    "code",
    [
        'rt.answer("Churn is 37.4%.")',
        'rt.answer(f"Churn is {37.4}%.")',
        'x = 0.374\nrt.answer(f"Churn is {x:.1%}.")',
        'x = 37.41\ny = round(x, 1)\nrt.answer(f"Churn is {y}%.")',
        'x = 37.4 / 100\nrt.answer(f"Churn is {x:.1%}.")',
        'x = "37.4%"\nrt.answer(f"Churn is {x}.")',
        'x = float("37.4")\nrt.answer(f"Churn is {x}%.")',
        'a, x = rate, 0.374\nrt.answer(f"Churn is {x:.1%}.")',
        "d = {'a': rate, 'b': 0.374}\nrt.answer(f\"Churn is {d['b']:.1%}.\")",
        'd = {}\nd["b"] = 0.374\nrt.answer("Churn is {b:.1%}.".format(**d))',
        'xs = []\nxs.append(0.374)\nrt.answer(f"Churn is {xs[0]:.1%}.")',
        'def f():\n  return 0.374\nrt.answer(f"Churn is {f():.1%}.")',
        'def f(x):\n  return f"{x:.1%}"\nrt.answer(f"Churn is {f(0.374)}.")',
        'def f():\n  global x\n  x = 0.374\nf()\nrt.answer(f"Churn is {x:.1%}.")',
        'def f(x):\n  rt.answer(f"Churn is {x:.1%}.")\nf(0.374)',
        'x = rate\nif rate > 0:\n  x = 0.374\nrt.answer(f"Churn is {x:.1%}.")',
        'import os\nos.environ["R"] = "37.4"\nx = os.environ.pop("R")\nrt.answer(f"It is {x}%.")',
        'for x in [0.374]:\n  pass\nrt.answer(f"Churn is {x:.1%}.")',
        'x = sales.get("churn", 0.374)\nrt.answer(f"Churn is {x:.1%}.")',
        'x = len(sales) + 35\nrt.answer(f"Churn is {x}.4%.")',
        'from decimal import Decimal\nx = Decimal("37.4")\nrt.answer("Churn is %s%%." % x)',
    ],
)
def test_a_typed_number_is_not_computed(code):
    assert hows(code) == [("37.4%", "none")]


def test_an_option_of_a_call_does_not_make_a_result_typed():
    code = 'n = round(len(sales) * 1.0, 2)\nrt.answer(f"{n:.0f} of {len(sales)}")'
    assert hows(code) == [("2", "n"), ("2", "len(sales)")]


def test_a_text_that_a_loop_built_has_a_source_for_each_figure():
    lines = 'lines = ["Target: 2,500"]\nfor k, v in sales.items():\n  lines.append(f"- {k}: {v:,}")'
    joined = "'\\n'.join(lines)"
    found = hows(lines, 'rt.answer("\\n".join(lines))')
    assert found == [("2,500", "none"), ("1,870", joined), ("730", joined)]


def test_a_value_takes_in_the_typed_unit_of_its_figure():
    found = hows('rt.answer(f"${sales[best]:,}, or {100 * rate:.0f}%")')
    assert found == [("$1,870", "sales[best]"), ("72%", "100 * rate")]


def test_the_stars_and_small_numbers_of_a_query_do_not_reach_its_results():
    code = """import sqlite3
db = sqlite3.connect(":memory:")
db.execute("create table t (name, n)").executemany("insert into t values (?, ?)", sales.items())
top, n = db.execute("select max(name), round(count(*), 2) from t").fetchone()
db.close()
rt.answer(f"{top} is last of {n:.0f}.")"""
    assert hows(code) == [("Oslo", "top"), ("2", "n")]


def test_markdown_that_the_code_typed_into_a_value_stays_markdown():
    text, values, *_ = answer(
        'rt.answer("Top: " + ", ".join(f"**{name}**" for name in sales) + ".")'
    )
    assert interpolation.escaped(text, values)[0] == "Top: **New York**, **Oslo**."


def test_values_that_cannot_be_told_apart_count_as_one():
    assert hows('rt.answer(f"Top: {best} {sales[best]}.")') == [
        ("New York 1870", "best, sales[best]")
    ]


@pytest.mark.parametrize("name", ["<img src=x>", "![a](b)", "[a](b)", "*a* `b`", "a|b", "__a__"])
def test_interpolated_data_stays_text(name):
    text, values, *_ = answer('rt.answer(f"**Top:** {best} leads")', data={name: 1})
    [inline] = MarkdownIt().parseInline(interpolation.escaped(text, values)[0])
    assert inline.children[-1].content == f" {name} leads"
    assert "strong_open" in [token.type for token in inline.children]
