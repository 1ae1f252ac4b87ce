import json
import subprocess
import sys

from kernel_agent.events import Notice
from kernel_agent.export.formats import convert
from kernel_agent.notebook.store import Notebook
from tests.scripted import run, say
from tests.support import cells, cli, ours, read_valid, rerun

SALES = "north_*,1870\nsouth,730\n"
LOAD = """\
import csv
sales = {name: int(amount) for name, amount in csv.reader(open("sales.csv"))}
best = max(sales, key=sales.get)
share = sales[best] / sum(sales.values())"""
ANSWER = 'rt.answer(f"**{best}** leads with {share:.1%}, and the target is 44%.")'
TEXT = "**north_*** leads with 71.9%, and the target is 44%."


def test_an_answer_ends_the_turn_without_another_request(session, model):
    model.script(
        run('rate = 19 / 104\nrt.answer(f"Up {rate:.1%}.")', "print('never')"), say("Bye.")
    )
    events = []
    session.subscribe(events.append)
    result = session.ask("Growth?")

    assert (result.output, result.exit_reason, result.steps) == ("Up 18.3%.", "answered", 1)
    assert [event.text for event in events if event.type == "text_delta"] == ["Up 18.3%."]
    [call, skipped], [said] = cells(session.path), cells(session.path, "assistant")
    assert call.outputs == [] and ours(skipped)["status"] == "skipped"
    assert (ours(said)["answer_of"], ours(said)["answer"]) == (call.id, "Up 18.3%.")

    session.ask("Thanks.")
    roles = [message["role"] for message in model.requests[-1].messages]
    assert roles[-5:] == ["assistant", "tool", "tool", "assistant", "user"]


def test_values_are_computed_and_typed_digits_are_checked(session, model, work):
    (work / "sales.csv").write_text(SALES)
    model.script(run(LOAD), run(ANSWER))
    events = []
    session.subscribe(events.append)
    result = session.ask("Who leads?")

    load, call = cells(session.path)
    assert result.output == TEXT
    assert [(s["text"], s["how"], s.get("expression"), s["cell_id"]) for s in result.sources] == [
        ("north_*", "computed", "best", load.id),
        ("71.9%", "computed", "share", load.id),
        ("44%", "none", None, None),
    ]
    assert result.sources[1]["cells"] == [load.id, call.id]
    assert Notice("In the answer, but printed by no cell: 44%", "warning") in events
    [said] = cells(session.path, "assistant")
    assert r"**north\_\*** leads" in said.source and "`71.9%` = `share`" in said.source

    page = convert(Notebook(session.path), "html")
    assert 'title="Computed as share in cell 1"' in page and ">north_*</a>" in page
    assert f"[71.9%](#cell-{load.id})" in convert(Notebook(session.path), "markdown")


def test_an_answer_keeps_its_sources_if_the_person_steers_the_turn_on(session, model):
    model.script(run("n = 6 * 7\nrt.answer(f'It is {n}.')"), say("Noted."))
    session.subscribe(lambda e: e.type == "cell_started" and session.steer("And note it."))
    assert session.ask("Go.").output == "Noted."
    first, _ = cells(session.path, "assistant")
    assert [(s["text"], s["how"]) for s in ours(first)["sources"]] == [("42", "computed")]


def test_a_cell_that_fails_gives_no_answer(session, model):
    model.script(
        run("rt.answer('Early.')\n1 / 0"),
        run("rt.answer(7)"),
        run("rt.answer('One.')\nrt.answer('Two.')"),
        run("rt.answer('Right.')"),
    )
    assert session.ask("Go.").output == "Right."
    early, not_text, twice = (request.last for request in model.requests[1:])
    assert "The answer was not shown" in early
    assert "takes text, not int" in not_text and "only once" in twice
    assert [ours(cell)["answer"] for cell in cells(session.path, "assistant")] == ["Right."]


def test_a_sub_agent_answers_its_parent_and_ask_prints_the_result(work, model):
    model.script(
        run("said = rt.agent('Multiply.')\nrt.answer(f'It says: {said}')"),
        run("n = 6 * 7\nrt.answer(f'{n} in all')"),
    )
    result = json.loads(cli("ask", "Go.", "--json").stdout)
    assert (result["output"], result["exit_reason"]) == ("It says: 42 in all", "answered")
    assert [source["expression"] for source in result["sources"]] == ["said"]


def test_exports_answer_anew_on_new_data_without_us(session, model, work):
    (work / "sales.csv").write_text(SALES)
    model.script(run(LOAD), run(ANSWER))
    session.ask("Who leads?")
    done = cli("export", session.path, "--to", "clean", "-o", "report.ipynb")
    assert done.returncode == 0, done.stdout
    report = Notebook(work / "report.ipynb")
    assert not any("rt." in cell.source for cell in report.cells if cell.kind == "code")
    assert not any("71.9%" in c.source for c in report.cells[:-1] if c.kind == "markdown")
    for form in ("html", "markdown"):
        assert "leads with 71.9%" in convert(report, form)
    assert "<span>show_answer(f" in convert(report, "html")

    (work / "sales.csv").write_text("north,1\nsouth,3\n")
    again = "**south** leads with 75.0%, and the target is 44%."
    outputs = [
        o for cell in read_valid(rerun("report.ipynb")).cells for o in cell.get("outputs", ())
    ]
    assert [output.data["text/markdown"] for output in outputs] == [again]
    for notebook in (report, Notebook(session.path)):
        # Without `site`, Python finds neither kernel-agent nor IPython.
        script = [sys.executable, "-S", "-c", convert(notebook, "script")]
        assert subprocess.run(script, capture_output=True, text=True).stdout == f"{again}\n"
