import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_agent.events import CellStatus
from kernel_agent.export.sources.linking import PrintedNumbers
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.outputs import stream


def printing(text):
    cell = Cell.code("report()", Role.CALL)
    cell.set_outputs([stream(text)])
    return cell


def trace(answer, *cells):
    found = PrintedNumbers().sources(answer, cells)
    assert all(answer[s["start"] : s["end"]] == s["text"] for s in found)
    return [(s["text"], s["cell_id"]) for s in found]


@pytest.mark.parametrize(
    ("figure", "right", "wrong"),
    [
        ("3.14", "3.14159", "3.146"),
        ("1,234,567", "1234567", "1234568"),
        ("1234567", "total: 1,234,567.00", "1,234,560"),
        ("1 234 567", "1234567", "567"),
        ("12,34,567", "1234567", "12"),
        ("1.234,56", "1234.56", "1.234"),
        ("12,5 %", "0.125", "5"),
        ("12.5", "Nord;12,5", "Nord;12,7"),
        ("234", "a,1,234", "1234"),
        ("12.3%", "0.12345", "0.129"),
        ("12.3 percent", "12.34", "1.23"),
        ("0.123", "12.3%", "12.3"),
        ("$1.2M", "1234567.8", "1290000"),
        ("£1.2m", "1.2e+06", "1200"),
        ("1.2 Million", "np.float64(1190000.0)", "120000"),
        ("45k", "45210", "46000"),
        ("12,000", "12034", "12634"),
        ("100", "100.2", "104"),
        ("-5.2", "-5.23", "5.23"),
        ("−$40", "-40", "40"),
        ("+5", "5", "-5"),
        ("5.2", "-5.2", "x5.2"),
        ("1.5e-3", "0.00151", "0.015"),
        ("1.5 × 10⁻³", "1.5e-03", "1.5"),
        ("64", "64", "dtype: float64 at 0x7f64"),
        ("15", "15", "2024-03-15 10:15:00"),
    ],
)
def test_a_figure_is_linked_however_it_is_written(figure, right, wrong):
    cell = printing(right)
    for answer in (f"It came to {figure}.", f"**{figure}**", f"| a | {figure} |", f"是{figure}个"):
        assert trace(answer, cell, printing(wrong)) == [(figure, cell.id)]
        assert trace(answer, printing(wrong)) == [(figure, None)]


@pytest.mark.parametrize(
    "answer",
    [
        "1. Load\n2) Clean\n- 3. Plot\n## 4. Results\n**5. Notes**",
        "Use `head(10)` or\n```python\nx = 42\n```",
        "Q3, H2O, col_1, COVID-19, utf-8, sales-2.csv, 2024_report.csv, a 3D plot, the 2nd, 3fa29c",
        "Python 3.11, v2.1, pandas 2.2.1, 10.0.0.1",
        "On 2024-03-15 at 10:30, 15/03/2024, March 15, 2024, 3 May, in 2023, Q1 2024, 2019–2021",
        "[report](http://example.test/7) ![](plot.png), step 2, line 40, the top 5",
        "The 95% confidence interval, p < 0.05, per 100,000",
    ],
)
def test_what_is_no_figure_is_left_alone(answer):
    assert trace(answer) == []


def test_units_ranges_and_hedges():
    cell = printing("0.101 0.198 3.52 104 1987 3 4")
    found = trace("From 10-20%, 3.5kg, about 100 of 1987 rows, shape (3,4).", cell)
    assert found == [(text, cell.id) for text in ("10", "20%", "3.5", "100", "1987", "3", "4")]


def test_the_very_number_beats_a_later_one_that_rounds_to_it():
    exact, later = printing("42"), printing("41.7")
    assert trace("42", exact, later) == [("42", exact.id)]


def test_what_the_person_said_needs_no_source():
    earlier, prompt = Cell.prose(Role.USER, "Tax is 19%."), Cell.prose(Role.USER, "Above 1500?")
    assert trace("At 19%, 7 are above 1,500.", earlier, prompt) == [("7", None)]


def test_code_tracebacks_figures_and_undone_cells_are_no_source():
    undone, failed, plot = printing("77"), Cell.code("x = 88"), Cell.code("plot()")
    undone.retire(CellStatus.UNDONE)
    error = {"ename": "E", "evalue": "", "traceback": ["----> 1 x = 88", "E"]}
    failed.set_outputs([{"output_type": "error", **error}])
    data = {"image/png": "", "text/plain": "<Figure size 640x480 with 1 Axes>"}
    plot.set_outputs([{"output_type": "display_data", "data": data}])
    found = trace("77, 88, 640", undone, failed, plot, Cell.prose(Role.ASSISTANT, "77"))
    assert found == [("77", None), ("88", None), ("640", None)]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.floats(-1e9, 1e9), st.sampled_from([",.2f", ".1f", ".3e", ".1%", "+,.0f"]))
def test_any_format_of_a_printed_number_is_linked(value, spec):
    cell = printing(repr(value))
    assert trace(f"It is {value:{spec}}.", cell) == [(f"{value:{spec}}", cell.id)]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0123456789.,-e%$ k`\n'", max_size=30))
def test_no_text_breaks_the_search(text):
    assert all(said in text for said, _ in trace(text, printing(text)))
