"""The agent at work in the person's own notebook, in a real JupyterLab."""

import nbformat
import pytest
from playwright.sync_api import expect

from tests.lab.analyst import Analyst
from tests.lab.server import Lab
from tests.lab.test_panel import WAIT_FOR, picture
from tests.scripted import ScriptedModel, run, say
from tests.support import wait_for

pytestmark = pytest.mark.xdist_group("lab")

STEPS = [f"v{n} = {n}" for n in range(10)]
RENAME = """\
for cell in rt.notebook.cells()[:10]:
    rt.notebook.edit(cell, cell.source.replace("v", "value_"))
rt.notebook.insert("# Values", before=rt.notebook.cells()[0], kind="markdown")"""


def test_a_refactoring_with_one_cell_rejected_while_a_second_browser_types(page, tmp_path):
    chromium = page.context.browser
    with (
        ScriptedModel() as model,
        Lab(tmp_path, model, shared=True) as lab,
        chromium.new_context() as mine,
        chromium.new_context() as theirs,
    ):
        analyst, colleague = Analyst(lab, mine.new_page()), Analyst(lab, theirs.new_page())
        analyst.arrive()
        analyst.open("shared.ipynb", *STEPS, "# notes:", run=False)
        # The colleague is in Jupyter Notebook, which the same server provides.
        colleague.arrive_in_notebook_7("shared.ipynb")
        notes = colleague.page.locator(".jp-Cell .cm-content", has_text="# notes:")
        notes.click()
        colleague.page.keyboard.press("End")
        colleague.page.keyboard.type(" before,")

        model.script(run(RENAME), say("Renamed."))
        analyst.send("Use longer names")
        colleague.page.keyboard.type(" during,", delay=100)
        analyst.sees("Renamed.")
        analyst.waits()
        expect(analyst.panel).to_contain_text("11 changes to shared.ipynb")
        expect(analyst.panel).not_to_contain_text("RTC:")
        assert analyst.sources("shared.ipynb")[:10] == STEPS
        # Notebook 7.2 has only the cells in view in its page, so this names no particular one.
        expect(colleague.change("value_").first).to_be_attached()
        analyst.change("value_3").get_by_role("button", name="Reject").click()
        expect(analyst.panel).to_contain_text("10 changes")
        analyst.button("Accept all").click()
        colleague.page.keyboard.type(" after", delay=30)

        renamed = [s if s == "v3 = 3" else s.replace("v", "value_") for s in STEPS]
        expected = ["# Values", *renamed, "# notes: before, during, after"]
        wait_for(lambda: analyst.sources("shared.ipynb") == expected)
        wait_for(lambda: colleague.sources("shared.ipynb") == expected)

        colleague.edit("shared.ipynb", 6, "value_5 = 55")
        wait_for(lambda: "value_5 = 55" in analyst.sources("shared.ipynb"))
        analyst.button("Undo").click()
        colleague.page.keyboard.type(", undoing", delay=50)
        analyst.sees("cell 6 has changed since")
        expected = [*STEPS[:5], "value_5 = 55", *STEPS[6:], f"{expected[-1]}, undoing"]
        wait_for(lambda: analyst.sources("shared.ipynb") == expected)
        wait_for(lambda: colleague.sources("shared.ipynb") == expected)


def test_changes_wait_as_diffs_run_under_guards_and_are_undone_together(analyst, lab):
    name, cells = "a.ipynb", ["rate = 2", "print(rate)", "old = 1", "# later"]
    analyst.open(name, *cells)
    code = """\
rate_cell, shown, unused, later = rt.notebook.cells()
rt.notebook.edit(rate_cell, "rate = 3")
first = rt.notebook.insert("first = rate * 7\\nopen('f.txt', 'w').close()", after=shown)
second = rt.notebook.insert("first * 2", after=first)
rt.notebook.delete(unused)
rt.notebook.edit(later, "# the agent's")
rt.notebook.run(rate_cell, shown, first, second)"""
    lab.model.script(run(code), say("Edited."))
    analyst.send("Change it")
    expect(analyst.panel.get_by_role("form", name="Approval")).to_contain_text("rate = 3")
    analyst.button("Allow").click()
    analyst.sees("Edited.")
    analyst.waits()
    assert analyst.sources(name) == cells and analyst.outputs(name)[1] == "3\n"
    expect(analyst.change("first * 2").locator(".ka-outputs")).to_have_text("42")
    assert "42" in lab.model.requests[-1].last

    analyst.edit(name, 3, "# mine")
    expect(analyst.change("the agent's")).to_contain_text("no longer applies")
    analyst.change("first * 2").get_by_role("button", name="Accept").dblclick()
    expect(analyst.panel).to_contain_text("4 changes")
    expect(analyst.panel.locator(".ka-error")).to_be_hidden()
    analyst.on_notebook(name, "await nb.context.save();")
    saved = (analyst.folder / name).read_bytes()
    analyst.reload(name)
    expect(analyst.change("rate = 3")).to_be_visible()
    analyst.button("Accept all").click()
    expect(analyst.panel.locator(".ka-error")).to_contain_text("Cell 6 has changed since")
    expect(analyst.panel.locator(".ka-error")).to_contain_text("The deletions still wait")
    analyst.change("old = 1").get_by_role("button", name="Accept").click()
    wait_for(lambda: "old = 1" not in analyst.sources(name))
    accepted = analyst.sources(name)
    assert [source[:9] for source in accepted] == [
        "rate = 3",
        "print(rat",
        "first = r",
        "first * 2",
        "# mine",
    ]
    assert analyst.outputs(name)[3] == "42" and (analyst.folder / name).read_bytes() == saved
    analyst.button("Reject all").click()
    expect(analyst.change("the agent's")).to_have_count(0)

    analyst.button("Undo").click()
    analyst.sees("Undid")
    assert analyst.sources(name) == [*cells[:3], "# mine"] and analyst.outputs(name)[1] == "2\n"
    assert analyst.value(name, "rate") == "2" and not (analyst.folder / "f.txt").exists()
    analyst.button("Redo").click()
    analyst.sees("Redid")
    assert analyst.sources(name) == accepted

    analyst.panel.get_by_label("Mode", exact=True).select_option("auto")
    move = "c = rt.notebook.cells(); rt.notebook.move(c[-1], before=c[0])"
    lab.model.script(run(WAIT_FOR, move, "rt.notebook.delete(c[-1])"), say("Up."))
    analyst.send("Move my note")
    wait_for((analyst.folder / "began").exists)
    analyst.page.locator(".jp-Cell .cm-content", has_text="# mine").click()
    (analyst.folder / "go").touch()
    analyst.sees("Up.")
    analyst.waits()
    analyst.page.keyboard.type(", still")  # Neither edit has taken the cursor out of that cell.
    wait_for(lambda: analyst.sources(name) == ["# mine, still", *accepted[:-1]])
    assert "has the person's cursor in it" in lab.model.requests[-1].text
    assert "rejected your change" in lab.model.requests[-2].text
    analyst.panel.get_by_label("Mode", exact=True).select_option("build")


def test_ask_in_place_sees_the_cells_plot_and_nothing_else_if_sharing_is_off(analyst, lab):
    plot = f"display({{'image/png': {picture()!r}}}, raw=True)\nprint('axis', 6 * 7)"
    analyst.open("a.ipynb", "hidden = 'quok' + 'ka'; print(hidden)", plot)
    lab.model.script(run("rt.notebook.read()"), say("Seen."))
    analyst.ask("Why is this chart wrong?", "Seen.")
    first, second = lab.model.requests
    assert "axis 42" in first.last and first.images == 1 and "quokka" not in first.text
    assert "quokka" in second.last and second.images == 2

    analyst.button("New session").click()
    analyst.set("shareSource", False)
    lab.model.requests.clear()
    lab.model.script(
        run("rt.notebook.read()", "rt.notebook.check()", "rt.cells()"), say("Not shared.")
    )
    analyst.ask("And now?", "Not shared.")
    assert lab.model.requests[-1].text.count("does not share") >= 2
    assert "axis" not in lab.model.requests[-1].text and not lab.model.requests[-1].images

    new = plot.replace("axis", "scale")
    lab.model.script(say(f"Done.\n\n```python\n{new}\n```\n\nThen:\n\n```python\nplt.show()\n```"))
    analyst.page.locator(".jp-Cell:visible .cm-content").last.press("Control+k")
    prompt = analyst.page.get_by_label("Change to this cell")
    expect(prompt).to_be_focused()
    analyst.page.keyboard.type("Add a better label\n")  # Lab has shortcuts on these letters.
    analyst.change("scale").get_by_role("button", name="Accept").click()
    analyst.sees("Fix accepted")
    analyst.waits()
    assert analyst.sources("a.ipynb")[1:] == [new] and "quok" not in lab.model.requests[-1].text
    assert "Add a better label" in lab.model.requests[-1].last
    analyst.button("Undo").click()
    analyst.sees("Fix undone")
    assert analyst.sources("a.ipynb")[1:] == [plot]
    analyst.set("shareSource", True)


def test_reproducing_proposes_diffs_and_inserting_adds_only_what_is_missing(analyst, lab):
    name, load = "a.ipynb", "prices = {'tea': base}"
    analyst.open(name, "base = 10", "# top", load, "print(prices)")
    analyst.on_notebook(name, "nb.model.sharedModel.deleteCell(0);")
    analyst.button("Make this notebook reproducible").click()
    analyst.sees("depends on `base`")
    analyst.change("base = 10").get_by_role("button", name="Accept").click()
    wait_for(lambda: analyst.sources(name) == ["# top", "base = 10", load, "print(prices)"])
    assert not lab.model.requests

    lab.model.script(run("earlier = 7"), say("Kept."))
    analyst.ask("Keep a number", "Kept.")
    analyst.button("New session").click()
    (analyst.folder / "unit.txt").write_text("cents")
    multiply, later = "prices['tea'] *= 100", "print(prices['tea'] + earlier, rt.read('unit.txt'))"
    lab.model.script(run(f"{multiply}\nprint(prices)", later), say("In cents."))
    analyst.send("In cents")
    analyst.button("Allow").click()
    analyst.sees("In cents.")
    analyst.waits()
    for number in (0, 1):
        analyst.on_notebook(name, "nb.content.activeCellIndex = 0;")
        analyst.button("with its steps").nth(number).click()
        expect(analyst.log.get_by_text("it gave the same output")).to_have_count(number + 1)
        analyst.waits()
    assert "".join(analyst.sources(name)).count(multiply) == 1
    analyst.on_notebook(name, "await nb.sessionContext.restartKernel();")
    analyst.command("notebook:run-all-cells")
    printed = [text for text in analyst.outputs(name) if text]
    assert printed == ["{'tea': 10}\n", "{'tea': 1000}\n", "1007 cents\n"]


def test_notebook_7_asks_reviews_and_inserts(page, lab, tmp_path):
    folder = lab.root / tmp_path.name
    folder.mkdir()
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("x = 1")])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "seven.ipynb")
    with page.context.browser.new_context() as context:
        analyst = Analyst(lab, context.new_page())
        analyst.folder = folder
        analyst.arrive_in_notebook_7("seven.ipynb")
        analyst.page.locator(".jp-Cell .cm-content").click()
        analyst.page.keyboard.press("Control+k")
        lab.model.script(
            say("Doubled.\n\n```python\nx = 2\n```"), run("print(6 * 7)"), say("Done.")
        )
        analyst.page.get_by_label("Change to this cell").press_sequentially("Double it\n")
        analyst.change("x = 2").get_by_role("button", name="Accept").click()
        analyst.sees("Fix accepted")
        analyst.ask("Six sevens?", "Done.")
        analyst.button("Insert into notebook").click()
        wait_for(lambda: analyst.sources("seven.ipynb") == ["x = 2", "print(6 * 7)"])
        analyst.page.screenshot(path=tmp_path / "end.png")
        analyst.button("New session").click()
        analyst.waits()
        analyst.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


CHARTS = (
    """import altair as alt, pandas as pd
df = pd.DataFrame({"region": list("abcdef"), "amount": [3, 1, 4, 1, 5, 9]})
alt.Chart(df).mark_bar().encode(x="region", y="amount").properties(width=700, height=120)""",
    "import plotly.graph_objects as go\ngo.Figure(go.Bar(y=[1, 3]), {'width': 900, 'height': 250})",
    "import ipywidgets\nknob = ipywidgets.Checkbox(description='Knob')\nknob",
    "df.style.highlight_max(subset='amount', color='rgb(255, 0, 0)')",
    "pd.DataFrame({f'column_{n}': range(40) for n in range(40)})",
)
FLOOD = """\
import os, time
from IPython.display import clear_output
print('wiped' * 2, flush=True)
clear_output(wait=True)
print(*(f'line {n}' for n in range(200)), sep='\\n', flush=True)
while not os.path.exists('go'): time.sleep(0.02)"""


def test_outputs_draw_follow_the_width_and_open_large(analyst, lab):
    analyst.open("a.ipynb", "pass")
    lab.model.script(run(*CHARTS), run(FLOOD), say("Drawn."))
    analyst.send("Draw")
    box = analyst.log.locator(".ka-outputs", has_text="line 199")
    expect(box).not_to_contain_text("wipedwiped")
    wait_for(lambda: box.evaluate("b => b.scrollTop > 0 && b.scrollHeight - b.scrollTop < 430"))
    (analyst.folder / "go").touch()
    analyst.sees("Drawn.")
    analyst.waits()

    def width(locator):
        return (locator.bounding_box() or {}).get("width", 0)

    altair = ".vega-embed :is(canvas, svg.marks)"
    for chart in (altair, ".js-plotly-plot .main-svg"):
        drawn = analyst.log.locator(chart).first
        wait_for(lambda drawn=drawn: 150 < width(drawn) < width(analyst.log))
    analyst.log.get_by_label("Knob").check()
    wait_for(lambda: analyst.value("a.ipynb", "knob.value") == "True")
    largest = analyst.log.get_by_role("cell", name="9", exact=True).first
    expect(largest).to_have_css("background-color", "rgb(255, 0, 0)")
    table = analyst.log.locator(".ka-outputs", has_text="column_39")
    whole, shown, height = table.evaluate("b => [b.scrollWidth, b.clientWidth, b.offsetHeight]")
    assert whole > 3 * shown and height < 440
    analyst.button("Open large").first.click()
    wait_for(lambda: width(analyst.page.get_by_role("dialog").locator(altair)) > 900)
    analyst.page.get_by_role("dialog").get_by_role("button", name="Close").click()
