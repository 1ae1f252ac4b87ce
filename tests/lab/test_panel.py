"""The panel, as an analyst uses it in a real JupyterLab."""

import base64
import io
import re
from contextlib import suppress

import PIL.Image
import pytest
from playwright.sync_api import expect

from tests.scripted import fail, run, say, stall
from tests.support import cells, rerun, wait_for

pytestmark = pytest.mark.xdist_group("lab")

SALES = "sales = {'north': 1250, 'south': 3400}"
WAIT_FOR = """import os, time
open('began', 'w').close()
while not os.path.exists('go'): time.sleep(0.02)
"""


def picture():
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (40, 30), "teal").save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()


def test_agent_works_in_the_live_kernel_and_leaves_a_notebook_that_reruns(analyst, lab):
    analyst.open("sales.ipynb", SALES, "label = 'draft'")
    kernels = lab.kernels()
    analyst.edit("sales.ipynb", 1, "label = 'not saved, not run'")
    expect(analyst.panel.get_by_label("Works in")).to_contain_text("Kernel of sales.ipynb")
    shown = (
        f"{{'image/png': {picture()!r}}}, {{'text/html': '<table><tr><td>wide</td></tr></table>'}}"
    )
    lab.model.script(
        run("total = sum(sales.values())", f"display({shown}, raw=True)", reasoning="Add them."),
        run("print(total)"),
        say(
            r"🎉 The **total** is $4,650 and not $9,999, as $\sum_i x_i$ shows."
            "\n```sh\necho \\$HOME\n```"
        ),
    )
    analyst.ask("What is the total of @sales?", "The total is $4,650 and not $9,999")
    analyst.sees(r"echo \$HOME")  # Code keeps its backslash.

    first, last = lab.model.requests[0], lab.model.requests[-1]
    assert "not saved, not run" in first.text
    assert "@sales is the variable sales (dict 2)" in first.text
    assert "may not have run" not in first.text
    assert "4650" in last.last and last.images == 1
    assert lab.kernels() == kernels
    assert analyst.value("sales.ipynb", "total") == "4650"
    expect(analyst.log.locator(".jp-RenderedImage img")).to_be_visible()
    expect(analyst.log.get_by_role("cell", name="wide")).to_be_visible()
    expect(analyst.log.locator("mjx-container")).to_have_count(1)
    expect(analyst.panel.locator(".ka-use")).to_have_text(re.compile(r"\d+% context · \$0\.\d+"))
    expect(analyst.log).not_to_contain_text("Add them.")
    analyst.log.get_by_text("Reasoning").click()
    analyst.sees("Add them.")
    expect(analyst.log.locator(".ka-unsourced")).to_contain_text("9,999")
    analyst.log.get_by_role("button", name="4,650").click()
    expect(analyst.log.locator(":focus")).to_contain_text("print(total)")

    analyst.button("with its steps").last.click()
    inserted = ["total = sum(sales.values())", "print(total)"]
    wait_for(lambda: analyst.sources("sales.ipynb")[2:] == inserted)
    analyst.waits()
    analyst.command("notebook:undo-cell-action")
    wait_for(lambda: len(analyst.sources("sales.ipynb")) == 2)

    lab.model.script(run('rt.answer(f"Second answer. Half is {total / 2:,.0f}.")'))
    analyst.ask("And again?", "Second answer. Half is 2,325.")
    half = analyst.log.get_by_role("button", name="2,325")
    expect(half).to_have_attribute("title", "Computed as total / 2. Show the cell")
    assert "not saved" not in lab.model.requests[-1].last
    own = [cell.source for cell in cells(analyst.session(), role=None)]
    assert own == [SALES, "label = 'draft'"]
    *_, printed, answered = cells(rerun(analyst.session()))
    assert printed.outputs[0].text == "4650\n"
    assert answered.outputs[0].data["text/markdown"] == "Second answer. Half is 2,325."

    analyst.button("Insert into notebook").last.click()
    wait_for(lambda: any('\nshow_answer(f"Second' in s for s in analyst.sources("sales.ipynb")))


def test_session_stays_with_its_notebook_through_tabs_renames_and_restarts(analyst, lab):
    before = lab.kernels()
    analyst.open("other.ipynb", "who = 'other'")
    analyst.open("mine.ipynb", "who = 'mine'")
    lab.model.script(say("Ready."), run("print('I am in', who)"), say("Done."))
    analyst.ask("Hello", "Ready.")
    analyst.switch_to("other.ipynb")
    analyst.on_notebook("mine.ipynb", "await nb.context.rename('moved.ipynb');")
    expect(analyst.panel).to_contain_text("Kernel of moved.ipynb")
    expect(analyst.panel).to_contain_text("not the active notebook")
    analyst.ask("Where are you?", "Done.")
    analyst.sees("I am in mine")
    analyst.button("Insert into notebook").click()
    wait_for(lambda: analyst.sources("moved.ipynb") == ["who = 'mine'", "print('I am in', who)"])
    assert analyst.sources("other.ipynb") == ["who = 'other'"]

    analyst.on_notebook("moved.ipynb", "await nb.sessionContext.restartKernel();")
    lab.model.script(run("fresh = 1"), say("In the new one."))
    analyst.ask("Go on", "In the new one.")
    assert "The kernel was replaced" in lab.model.requests[-2].last
    assert analyst.value("moved.ipynb", "fresh") == "1"

    analyst.on_notebook("moved.ipynb", "await nb.sessionContext.shutdown();")
    analyst.ask("And now?", "moved.ipynb has no running kernel")
    assert len(lab.kernels() - before) == 1


def test_an_open_file_follows_a_turn_and_its_undo_unless_it_has_unsaved_edits(analyst, lab):
    analyst.open("sales.ipynb", SALES)
    (analyst.folder / "notes.txt").write_text("mine")
    lab.model.script(run("rt.write('notes.txt', 'theirs')"), say("Written."))
    analyst.ask("Write it", "Written.")
    analyst.waits()
    path = (analyst.folder / "notes.txt").relative_to(lab.root).as_posix()
    analyst.command("docmanager:open", path=path)
    editor = analyst.page.locator(".jp-FileEditor .cm-content")
    expect(editor).to_have_text("theirs")
    analyst.button("Undo").click()
    expect(editor).to_have_text("mine")
    analyst.waits()
    editor.fill("unsaved")
    analyst.button("Redo").click()
    analyst.sees("Redid")
    analyst.waits()
    expect(editor).to_have_text("unsaved")
    analyst.page.evaluate("jupyterapp.shell.currentWidget.dispose()")


def test_agent_asks_before_changing_a_variable_and_undo_brings_it_back(analyst, lab):
    analyst.open("sales.ipynb", SALES)
    lab.model.script(run("sales = None"), say("Left alone."))
    analyst.send("Drop it")
    expect(analyst.panel.get_by_role("form", name="Approval")).to_contain_text("sales")
    expect(analyst.panel.get_by_text("sales = None")).to_have_count(1)
    expect(analyst.button("Always allow")).to_be_visible()
    analyst.button("Deny").click()
    analyst.sees("Left alone.")
    analyst.waits()
    assert analyst.value("sales.ipynb", "len(sales)") == "2"

    code = "sales = rt.ask('Which?', ['east', 'west'])\nrt.write('note.txt', input('Note:'))"
    lab.model.script(run(code), say("Changed."))
    analyst.send("Really")
    analyst.button("Allow").click()
    analyst.button("west").click()
    expect(analyst.panel.get_by_role("form", name="Question")).to_contain_text("Note:")
    analyst.panel.get_by_label("Your answer").fill("typed in")
    analyst.button("Answer").click()
    analyst.sees("Changed.")
    analyst.waits()
    assert analyst.value("sales.ipynb", "sales") == "'west'"
    expect(analyst.log.locator(".ka-added")).to_contain_text("typed in")
    expect(analyst.log.locator(".ka-changes")).to_contain_text("note.txt")
    analyst.button("Undo").click()
    expect(analyst.log.get_by_role("group", name="Cell: Undone")).to_be_visible()
    analyst.waits()
    assert analyst.value("sales.ipynb", "len(sales)") == "2"
    assert not (analyst.folder / "note.txt").exists()
    analyst.button("Redo").click()
    expect(analyst.log.get_by_role("group", name="Cell: Undone")).to_have_count(0)
    analyst.waits()
    assert analyst.value("sales.ipynb", "sales") == "'west'"
    assert (analyst.folder / "note.txt").read_text() == "typed in"
    lab.model.script(say("It is west."))
    analyst.ask("Which was it?", "It is west.")
    expect(analyst.log.locator(".ka-turn-action")).to_contain_text('the earlier turn "Really"')
    analyst.button("Undo").click()
    analyst.sees("That is an earlier turn")
    analyst.waits()

    long = "print('name   value' * 30, *range(60), sep='\\n'); sales['east']"
    lab.model.script(run(long), run(r"rt.plan('**Count**\n' + '\n- step' * 60)"), say("Kept."))
    analyst.send("/plan Count them")
    approval = analyst.panel.get_by_role("form", name="Approval")
    expect(approval.locator("strong")).to_have_text("Count")
    expect(approval.get_by_text("carry out this plan?")).to_be_in_viewport()
    expect(analyst.button("Deny")).to_be_in_viewport()
    analyst.button("Deny").click()
    analyst.sees("Kept.")
    analyst.waits()
    expect(analyst.log.locator(".ka-cause")).to_have_text("KeyError: 'east'")
    printed = analyst.log.locator(".ka-outputs pre", has_text="name   value").first
    expect(printed).to_have_css("white-space", "pre")
    analyst.log.evaluate("log => log.scrollTo(0, 0)")
    analyst.send("/help")
    expect(analyst.log.get_by_text("/help NAME gives")).to_be_in_viewport()


def test_stop_and_timeouts_never_cost_the_analyst_a_cell_of_their_own(analyst, lab):
    analyst.open("slow.ipynb", WAIT_FOR + "loaded = 'all of it'", run=False)
    analyst.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    wait_for((analyst.folder / "began").exists)
    analyst.send("Look at it")
    analyst.sees("Waiting for the kernel")
    analyst.button("Stop").click()
    analyst.waits()
    (analyst.folder / "go").touch()
    assert analyst.value("slow.ipynb", "loaded") == "'all of it'"

    endless = "print('under', 'way', flush=True)\nwhile True: time.sleep(0.02)"
    lab.model.script(run(endless, timeout_s=0.3))
    analyst.button("Retry").click()
    analyst.sees("under way")
    expect(analyst.panel.get_by_role("form", name="Approval")).to_contain_text("nterrupt")
    expect(analyst.log.get_by_role("group", name="Cell: Running")).to_be_visible()
    analyst.box.press("Escape")
    expect(analyst.log.get_by_role("group", name="Cell: Interrupted")).to_be_visible()
    expect(analyst.button("Allow")).to_be_hidden()
    assert "Look at it" in lab.model.requests[0].last
    assert analyst.value("slow.ipynb", "loaded") == "'all of it'"


def test_fix_is_a_diff_that_a_changed_cell_refuses_and_that_lab_can_undo(analyst, lab):
    broken, fixed = "print(sales['nort'])", "print(sales['north'])"
    analyst.open("sales.ipynb", SALES, broken)
    lab.model.script(say(f"A typo.\n\n```python\n{fixed}\n```"), say("It prints a value."))
    analyst.page.locator(".jp-Cell:visible .jp-InputPrompt").last.click(button="right")
    analyst.page.get_by_role("menuitem", name="Fix Cell with Agent").click()
    expect(analyst.log.locator(".ka-added")).to_have_text(f"+{fixed}")
    analyst.waits()
    assert "KeyError: 'nort'" in lab.model.requests[0].last
    assert "\x1b" not in lab.model.requests[0].last

    analyst.edit("sales.ipynb", 1, "# mine")
    analyst.button("Accept").click()
    expect(analyst.panel.get_by_role("alert")).to_contain_text("Cell 2 has changed")
    assert analyst.sources("sales.ipynb")[1] == "# mine"
    analyst.edit("sales.ipynb", 1, broken)
    analyst.button("Accept").click()
    analyst.sees("Fix accepted")
    assert analyst.sources("sales.ipynb")[1] == fixed
    analyst.page.locator(".jp-Cell:visible .cm-content").last.press("Control+z")
    wait_for(lambda: analyst.sources("sales.ipynb")[1] == broken)

    analyst.page.locator(".jp-Cell:visible .cm-content").last.press("Control+a")
    analyst.page.get_by_role("button", name="Explain Cell with Agent").click()
    analyst.sees("It prints a value.")
    assert f"They have selected:\n{broken}" in lab.model.requests[1].last


def test_reload_and_dropped_connection_lose_and_double_nothing(analyst, lab):
    page, sockets = analyst.page, "() => window.feeds.forEach(feed => feed.close())"
    page.evaluate(
        """() => {
            const settings = jupyterapp.serviceManager.serverSettings, Real = settings.WebSocket;
            window.feeds = [];
            settings.WebSocket = class extends Real {
                constructor(...all) { super(...all); /feed/.test(this.url) && feeds.push(this); }
            };
        }"""
    )
    analyst.open("sales.ipynb", SALES)
    code = f"print('one' * 2, flush=True)\n{WAIT_FOR}print('two' * 2)"
    lab.model.script(run(code), stall(say("Alpha beta gamma delta.")))
    analyst.send("Take your time")
    analyst.sees("oneone")
    page.evaluate(sockets)
    (analyst.folder / "go").touch()
    analyst.sees("Alpha")
    assert page.evaluate("feeds.length") == 2
    assert page.evaluate("feeds[1].url").partition("after=")[2][:1].isdigit()

    analyst.on_notebook("sales.ipynb", "await nb.context.save();")
    saved = (analyst.folder / "sales.ipynb").read_bytes()
    analyst.reload("sales.ipynb")
    analyst.sees("Alpha")
    lab.model.script(say("And the aside."))
    analyst.interject("One more thing")
    expect(analyst.log.locator(".ka-waiting")).to_have_text("One more thing")
    lab.model.release()
    analyst.sees("And the aside.")
    analyst.waits()
    said = ("Take your time", "oneone", "twotwo", "Alpha beta gamma delta.", "One more thing")
    for once in (*said, "the earlier turn"):
        analyst.sees(once)
    text, _, buttons = analyst.log.inner_text().partition("\nRetry\n")
    assert buttons.endswith('Undo\nthe earlier turn "Take your time"')
    for once in said:
        assert text.count(once) == 1
    assert text.count("Alpha") == 1
    assert len(lab.model.requests) == 3
    assert (analyst.folder / "sales.ipynb").read_bytes() == saved
    assert analyst.sources("sales.ipynb") == [SALES]


def test_session_opens_as_a_notebook_while_it_runs_and_can_be_found_again(analyst, lab):
    analyst.open("sales.ipynb", SALES)
    kernels = lab.kernels()
    lab.model.script(run(WAIT_FOR), run("print('later cell')"), say("Quokkas lead."))
    analyst.send("Watch this")
    wait_for((analyst.folder / "began").exists)
    analyst.button("Open as notebook").click()
    banner = analyst.page.get_by_text("Read-only while Kernel Agent")
    expect(banner).to_be_visible()
    name = analyst.session().name
    analyst.looks_at(name)
    analyst.edit(name, len(analyst.sources(name)) - 1, "a slip of the hand")
    assert not analyst.on_notebook(name, "return nb.model.dirty;")  # Autosave would write it.
    (analyst.folder / "go").touch()
    analyst.sees("Quokkas lead.")
    analyst.waits()
    expect(banner).to_be_hidden()
    assert "Quokkas lead." in analyst.sources(name)[-1]
    assert analyst.session().name == name and lab.kernels() == kernels

    # Between turns it is the person's to edit, and the model reads the edit.
    analyst.edit(name, len(analyst.sources(name)) - 1, "Wombats lead.")
    lab.model.script(say("Noted."))
    analyst.ask("Go on", "Noted.")
    assert "Wombats lead." in lab.model.requests[-1].text
    wait_for(lambda: "Noted." in analyst.sources(name)[-1])
    expect(analyst.page.get_by_role("dialog")).to_be_hidden()

    analyst.button("New session").click()
    analyst.waits()
    analyst.button("Sessions").click()
    search = analyst.panel.get_by_label("Search sessions")
    search.fill("platypus")
    expect(analyst.panel).to_contain_text("No session has those words.")
    search.fill("wombats")
    analyst.panel.get_by_role("button", name="Wombats lead.").click()
    lab.model.script(run("print(sales['south'])"), say("Resumed."))
    analyst.ask("Still there?", "Resumed.")
    analyst.sees("later cell")
    analyst.sees("3400")
    assert "may not have run" not in lab.model.requests[-1].text
    assert [cell.source for cell in cells(analyst.session(), role=None)] == [SALES]


def test_model_text_and_outputs_fetch_nothing_and_run_nothing(analyst, lab):
    analyst.open("sales.ipynb", SALES, run=False)
    bait = f"{lab.url}bait"
    hostile = (
        f"![a]({bait}1) <img src='{bait}2' onerror='window.hit=1'>\n\n"
        "<script>window.hit=1</script>\n\n"
        f"<div style='background:url({bait}3)'>x</div> <video poster='{bait}4'></video>\n\n"
        "<button data-commandlinker-command='kernel-agent:new'>press</button> [j](javascript:1)\n\n"
        f"$\\bbox[background:url({bait}5)]{{x}}$ $\\style{{cursor:url({bait}6)}}{{y}}$\n\n"
        f"```mermaid\ngraph TD\nA[\"<img src='{bait}7'>\"]\n```\n\nThe end."
    )
    output = {"text/html": "<b>bold</b><script>hit=1</script><img src=x: onerror='hit=1'>"}
    lab.model.script(run(f"display({output}, raw=True)"), say(hostile))
    fetched = []
    analyst.page.on("request", lambda request: fetched.append(request.url))
    analyst.ask("<i>as typed</i>", "The end.")
    analyst.sees("<i>as typed</i>")
    analyst.sees("[image: a]")
    expect(analyst.log.locator(".ka-outputs b")).to_have_text("bold")
    expect(analyst.log.locator("mjx-container")).to_have_count(2)
    risky = "img, video, button, script, [href^=javascript], [style*='url(']"
    expect(analyst.log.locator(".ka-markdown").locator(risky)).to_have_count(0)
    assert not [url for url in fetched if "bait" in url]
    assert analyst.page.evaluate("window.hit") is None


def test_an_exported_report_opens_from_the_panel(analyst, lab):
    analyst.open("report.ipynb", SALES)
    lab.model.script(run("rt.answer(f'We sold {sum(sales.values())}.')"))
    analyst.ask("Total?", "We sold 4650.")
    analyst.button("Export report").click()
    with analyst.page.expect_popup() as opened:
        analyst.log.get_by_role("button", name=re.compile(r"Open .*-report\.html")).click()
    expect(opened.value.locator(".answer")).to_have_text("We sold 4650.")
    opened.value.close()


def test_text_box_completes_takes_images_and_pickers_apply(analyst, lab):
    analyst.open("sales.ipynb", SALES)
    (analyst.folder / "sales 2025.csv").touch()
    analyst.box.press_sequentially("Compare @sal")
    expect(analyst.panel.get_by_role("listbox").get_by_role("option")).to_have_count(3)
    analyst.box.press("Tab")
    analyst.box.press_sequentially("with @2025")
    expect(analyst.panel.get_by_role("option", name="2025")).to_be_visible()
    analyst.box.press("Enter")
    expect(analyst.box).to_have_value('Compare @sales with @"sales 2025.csv" ')
    analyst.box.evaluate(
        """(box, encoded) => {
            const bytes = Uint8Array.from(atob(encoded), c => c.charCodeAt(0));
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File([bytes], 'a.png', {type: 'image/png'}));
            box.dispatchEvent(new ClipboardEvent('paste', {clipboardData, bubbles: true}));
        }""",
        picture(),
    )
    expect(analyst.panel.get_by_alt_text("Pasted image 1")).to_be_visible()
    analyst.panel.get_by_label("Model", exact=True).select_option("small")
    lab.model.script(fail(400, "Out of cheese."), run("1 + 1"), say("Compared."))
    analyst.box.press("Enter")
    analyst.sees("Out of cheese")
    analyst.waits()
    analyst.panel.get_by_label("Model", exact=True).select_option("main")
    expect(analyst.panel.get_by_label("Model", exact=True)).to_have_value("main")
    analyst.panel.get_by_label("Mode", exact=True).select_option("ask")
    expect(analyst.panel.get_by_label("Mode", exact=True)).to_have_value("ask")
    analyst.button("Retry").click()
    analyst.button("Allow").click()
    analyst.sees("Compared.")
    analyst.waits()
    assert [request.body["model"] for request in lab.model.requests] == ["small", "main", "main"]
    assert lab.model.requests[0].images == 1

    analyst.box.press_sequentially("/mod")
    analyst.panel.get_by_role("option", name="/mode Choose").click()
    analyst.box.press("Enter")
    analyst.panel.get_by_role("button", name="build:").click()
    expect(analyst.panel.get_by_label("Mode", exact=True)).to_have_value("build")
    analyst.waits()
    analyst.send("/nonsense")
    expect(analyst.panel.locator(".ka-error")).to_contain_text("There is no command /nonsense")
    expect(analyst.box).to_have_value("/nonsense")


# This comes last, because the page keeps the model that it has set up.
def test_first_run_saves_a_model_whose_key_stays_on_the_server(analyst, lab):
    key = "sk-first-run-0123456789"
    lab.config.unlink()
    analyst.arrive()
    form = analyst.panel.get_by_role("form", name="Model set-up")
    form.get_by_label("Provider").select_option("other")
    form.get_by_label("Base URL").fill(lab.model.url)
    form.get_by_label("Model name").fill("tiny")
    form.get_by_label("API key").fill(key)
    lab.model.script(fail(401, "No such key."), say("OK"), say("OK"))
    analyst.button("Save").click()
    expect(form.get_by_role("alert")).to_contain_text("Nothing was saved")
    assert not lab.config.exists()
    analyst.button("Save").click()
    expect(form).to_be_hidden()
    analyst.button("Set up a model").click()
    expect(form.get_by_label("Base URL")).to_have_value(lab.model.url)
    expect(form.get_by_label("Model name")).to_have_value("tiny")
    analyst.button("Save").click()  # With the key left empty.
    expect(form).to_be_hidden()
    expect(analyst.panel).to_contain_text("Its own kernel")
    before = lab.kernels()
    reads, prints = f"print(open({str(lab.config)!r}).read())", f"print({key[:9]!r} + {key[9:]!r})"
    lab.model.script(run(prints), run(reads), say("Set up."))
    analyst.ask("Hello", "Set up.")
    assert lab.model.requests[-1].headers["authorization"] == f"Bearer {key}"
    assert key in lab.config.read_text()

    def saved():  # It goes to whichever folder the file browser came back with.
        with suppress(FileNotFoundError):  # Its title renames it.
            texts = [path.read_text() for path in lab.root.rglob("agent-sessions/*.ipynb")]
            return next((text for text in texts if "Set up." in text), None)

    assert '"status": "ok"' in (notebook := wait_for(saved))
    expect(analyst.log.get_by_role("group", name="Cell: Refused")).to_be_visible()
    seen = analyst.page.content() + lab.http.get("kernel-agent/setup").text
    assert key not in seen + notebook
    assert len(lab.kernels() - before) == 1
    analyst.button("New session").click()
    wait_for(lambda: lab.kernels() == before)
