import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_agent.events import CellStatus
from kernel_agent.export.sources import records
from kernel_agent.export.sources.linking import PrintedNumbers
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.outputs import stream


def printing(text, code="report()"):
    cell = Cell.code(code, Role.CALL)
    cell.set_outputs([stream(text)])
    return cell


def trace(answer, *cells):
    found = PrintedNumbers().sources(answer, cells)
    assert all(answer[s["start"] : s["end"]] == s["text"] for s in found)
    return [(s["text"], s["cell_id"]) for s in found]


def hows(answer, *cells):
    return [(s["text"], s["how"]) for s in PrintedNumbers().sources(answer, cells)]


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
        ("5.2", "5.2", "x5.2"),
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
        "Part 3: 7-Day retention at α = 0.05",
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


@pytest.mark.parametrize(
    ("answer", "how"),
    [
        ("Sales grew 12.3%.", "none"),
        ("Sales saw a 12.3% increase.", "none"),
        ("Sales changed by 12.3%.", "possible"),
        ("Sales fell 12.3%.", "printed"),
    ],
)
def test_the_sign_must_fit_the_words(answer, how):
    assert hows(answer, printing("-0.123")) == [("12.3%", how)]


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ('print("Churn is 37.4%")', "Churn is 37.4%"),
        ('print(f"Churn is {0.374:.1%}")', "Churn is 37.4%"),
        ('churn = 0.374\nprint("Churn:", churn)', "Churn: 0.374"),
        ("churn = 37.4\nchurn", "37.4"),
        ("def show():\n  print(37.4)\nshow()", "37.4"),
        ("!echo Churn is 37.4%", "Churn is 37.4%"),
    ],
)
def test_a_figure_that_was_typed_into_the_code_is_no_source(code, output):
    assert hows("Churn is 37.4%.", printing(output, code)) == [("37.4%", "none")]
    assert hows("Churn is 37.4%.", printing(output)) == [("37.4%", "printed")]


def test_a_number_that_the_person_typed_into_a_variable_is_data():
    shown = printing("19.99", "print(price)")
    assert hows("It is 19.99.", Cell.code("price = 19.99"), shown) == [("19.99", "printed")]
    assert hows("It is 19.99.", printing("", "price = 19.99"), shown) == [("19.99", "none")]


def test_an_export_is_told_which_figures_new_data_will_not_change():
    sources = PrintedNumbers().sources("It is 43.9, or 12%.", [printing("43.92")])
    assert records.not_computed(sources) == (
        "> ⚠️ **Printed by no cell:** `12%`\n\n"
        "> Typed into the answer, so the same on any data: `43.9`"
    )


def test_a_line_number_is_no_source():
    warning = printing("ParserWarning: Skipping line 485: expected 3 fields")
    assert hows("The fee is 485.00.", warning) == [("485.00", "none")]


@pytest.mark.parametrize("answer", ["It holds at the 95% level.", "I used a 30-day window."])
def test_a_setting_is_no_figure(answer):
    assert hows(answer) == []


def test_a_count_that_we_told_the_model_is_a_source():
    cell = Cell.code("df = df.drop_duplicates()", Role.CALL)
    cell.note(changes="~ df: 3,060 -> 3,000 rows")
    found = hows("There are 3,000 orders of 3,060, since 60 were duplicates.", cell)
    assert found == [("3,000", "printed"), ("3,060", "printed"), ("60", "derived")]


def test_a_number_in_the_middle_of_a_long_output_is_found():
    cell = printing(
        "".join(f"account {n} holds {n * 7919 % 100_003}.{n % 97}\n" for n in range(5000))
    )
    figure = f"{2500 * 7919 % 100_003:,}.{2500 % 97}"
    assert trace(f"One account holds {figure}.", cell) == [(figure, cell.id)]


@pytest.mark.parametrize(
    ("answer", "figure", "output"),
    [
        ("The total is `4,210`.", "4,210", "4210"),
        ("We paid 1987 refunds.", "1987", "1987"),
        ("It rose by 250bps.", "250bps", "0.025"),
    ],
)
def test_figures_in_other_forms_are_checked(answer, figure, output):
    assert hows(answer, printing("7")) == [(figure, "none")]
    assert hows(answer, printing(output)) == [(figure, "printed")]


@pytest.mark.parametrize(
    ("figure", "expression"),
    [
        ("1,140", "1,870 − 730"),
        ("2.56", "1,870 / 730"),
        ("156%", "1,870 / 730 − 1"),
        ("71.9%", "1,870 / (1,870 + 730)"),
        ("3 times as many", "1,870 / 730"),
        ("3 regions", None),
        ("73.4%", None),
    ],
)
def test_plain_arithmetic_on_two_sourced_figures_is_derived(figure, expression):
    answer = f"North has 1,870 and south 730, which makes {figure}."
    *_, source = PrintedNumbers().sources(answer, [printing("north 1870\nsouth 730")])
    assert (source["how"], source.get("expression")) == (
        "derived" if expression else "none",
        expression,
    )


def test_the_figures_of_one_sentence_do_not_mislabel_each_other():
    cells = printing("         mass  year\ncount     342   344\nstd       801     1"), printing("")
    cells[1].note(changes="df: 333 rows x 8 columns")
    cells[1].outputs.append(stream("0.1 0.2 0.3 0.4"))
    found = hows("Of 344 birds, 333 are complete, so 11 were dropped.", *cells)
    assert found == [("344", "printed"), ("333", "printed"), ("11", "derived")]


def test_a_match_among_many_like_it_is_only_possible():
    cell = printing(" ".join(str(n / 100) for n in range(2, 100, 2)))
    assert PrintedNumbers().sources("Churn is 38%.", [cell]) == [
        {"text": "38%", "start": 9, "end": 12, "cell_id": None, "how": "possible"}
    ]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.floats(-1e9, 1e9), st.sampled_from([",.2f", ".1f", ".3e", ".1%", "+,.0f"]))
def test_any_format_of_a_printed_number_is_linked(value, spec):
    cell = printing(repr(value))
    assert trace(f"It is {value:{spec}}.", cell) == [(f"{value:{spec}}", cell.id)]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0123456789.,-e%$ k`\n'", max_size=30))
def test_no_text_breaks_the_search(text):
    assert all(said in text for said, _ in trace(text, printing(text)))


def test_a_later_reply_may_repeat_what_an_answer_computed():
    giver = Cell.code("rt.answer(f'The mean is {mean:.2f}, or 41.7%.')", Role.CALL)
    values = [
        {"text": "128.57", "start": 12, "end": 18, "cell_id": giver.id, "how": "computed"},
        {"text": "41.7%", "start": 23, "end": 28, "cell_id": None, "how": "none"},
    ]
    said = "The mean is 128.57, or 41.7%."
    answer = Cell.prose(Role.ASSISTANT, said, answer_of=giver.id, sources=values)
    cells = giver, answer, Cell.prose(Role.USER, "Again?")

    assert trace("It was 128.6, or 41.7%.", *cells) == [("128.6", giver.id), ("41.7%", None)]
