"""Allow, Deny, Stop and Retry do what they say, and a session keeps to its own notebook."""

import pytest
from playwright.sync_api import expect

from tests.lab.analyst import Analyst
from tests.lab.test_panel import WAIT_FOR
from tests.scripted import run, say, stall
from tests.support import cells, wait_for

pytestmark = pytest.mark.xdist_group("lab")


def test_retry_stop_and_a_restart_leave_the_persons_variables_right(analyst, lab):
    name = "a.ipynb"
    analyst.open(name, "rows = [1]")
    double = run("rows[0] *= 2")
    lab.model.script(double, say("Left."), double, say("Doubled."), double, say("Once more."))
    analyst.send("Double it")
    analyst.button("Deny").click()
    analyst.sees("You did not allow it to change `rows`")
    expect(analyst.log).not_to_contain_text("another way")
    analyst.sees("Left.")
    analyst.waits()
    analyst.box.fill("Yes, go ahead")
    analyst.button("Send").dblclick()
    analyst.button("Allow").click()
    analyst.sees("Doubled.")
    analyst.button("Retry").click()
    analyst.sees("Variables put back: rows")
    analyst.button("Allow").click()
    analyst.sees("Once more.")
    analyst.waits()
    assert analyst.value(name, "rows") == "[2]"

    lab.model.script(run("for each in [rows]: each.append(3)"), say("Too late."))
    analyst.send("Add one")
    expect(analyst.panel.get_by_role("form", name="Approval")).to_contain_text("has changed rows")
    assert analyst.value(name, "rows.append(4) or rows") == "[2, 3, 4]"
    analyst.button("Deny").click()
    stands = analyst.log.get_by_role("group", name="Cell: Ran, and not put back")
    expect(stands).to_contain_text("not put back: each, rows")
    analyst.sees("Too late.")
    analyst.waits()
    assert analyst.value(name, "(rows := rows[:1])") == "[2]"

    lab.model.script(double)
    analyst.send("Again")
    expect(analyst.button("Allow")).to_be_visible()
    slow = f"nb.sessionContext.session.kernel.requestExecute({{code: {WAIT_FOR!r}}});"
    analyst.on_notebook(name, slow)
    wait_for((analyst.folder / "began").exists)
    analyst.button("Allow").click()
    analyst.sees("Waiting for the kernel")
    analyst.button("Stop").click()
    analyst.waits()
    (analyst.folder / "go").touch()
    assert analyst.value(name, "rows") == "[2]"

    lab.model.script(double, say("It was withdrawn."))
    analyst.send("And again")
    expect(analyst.button("Allow")).to_be_visible()
    analyst.on_notebook(name, "await nb.sessionContext.restartKernel();")
    analyst.sees("It was withdrawn.")
    expect(analyst.button("Allow")).to_be_hidden()
    expect(analyst.log).not_to_contain_text("Kernel died")
    analyst.waits()

    lab.model.script(stall(say("Alpha beta gamma delta.")), say("Only this."))
    analyst.send("Slowly")
    analyst.sees("Alpha")
    for text in ("Withdrawn aside", "Stopped aside"):
        analyst.interject(text)
        expect(analyst.log.locator(".ka-waiting", has_text=text)).to_be_visible()
    analyst.button("Withdraw").first.click()
    expect(analyst.log).not_to_contain_text("Withdrawn aside")
    analyst.button("Stop").click()
    analyst.sees("Not sent: Stopped aside")
    analyst.sees("Alpha")
    analyst.waits()
    analyst.ask("Something else", "Only this.")
    assert "aside" not in lab.model.requests[-1].text


def test_a_session_finds_its_notebook_again_and_never_takes_another(analyst, lab):
    analyst.open("old.ipynb", "who = 'mine'")
    lab.model.script(run("shout = who.upper()"), say("Ready."))
    analyst.ask("Hello", "Ready.")
    analyst.on_notebook("old.ipynb", "await nb.context.save();")
    renamed = analyst.session().with_name("kept.ipynb")
    analyst.rename(analyst.session(), renamed)
    lab.model.script(say("Still one."))
    analyst.ask("After the rename", "Still one.")
    assert analyst.session() == renamed and len(cells(renamed, role="user")) == 2

    with analyst.page.context.new_page() as tab:
        tab.goto(f"{lab.url}lab/workspaces/second")
        other = Analyst(lab, tab)
        other.show_panel()
        other.sees("Still one.")

    analyst.reset()  # This closes the session, the notebook and its kernel.
    (analyst.folder / "moved").mkdir()
    (analyst.folder / "old.ipynb").rename(analyst.folder / "moved" / "new.ipynb")
    analyst.open("old.ipynb", "who = 'a stranger'")
    analyst.switch_to("moved/new.ipynb")
    analyst.button("Sessions").click()
    analyst.panel.get_by_role("button", name="moved/new.ipynb").click()
    expect(analyst.panel).to_contain_text("Kernel of new.ipynb")
    expect(analyst.panel).to_contain_text("no longer has this session's variables: who, shout")
    analyst.button("Rebuild variables").click()
    analyst.sees("Rebuilt: who, shout")
    analyst.waits()
    expect(analyst.button("Rebuild variables")).to_be_hidden()
    assert analyst.value("new.ipynb", "shout") == "'MINE'"
    assert analyst.value("old.ipynb", "shout") == "NameError"

    analyst.button("Open as notebook").click()
    analyst.looks_at("kept.ipynb")
    analyst.edit(
        "kept.ipynb", analyst.sources("kept.ipynb").index("who = 'mine'"), "who = 'edited'"
    )
    lab.model.script(say("Explained."))
    analyst.command("kernel-agent:explain")
    analyst.sees("Explained.")
    analyst.sees("Still one.")
    analyst.waits()
    assert "who = 'edited'" in lab.model.requests[-1].text

    # A copy has the same identity, so only the person can say that the session goes on there.
    (analyst.folder / "copy.ipynb").write_bytes((analyst.folder / "moved/new.ipynb").read_bytes())
    analyst.on_notebook("new.ipynb", "nb.dispose();")
    analyst.switch_to("copy.ipynb")
    expect(analyst.panel).to_contain_text("This session works in new.ipynb, which is not open.")
    analyst.button("Continue in copy.ipynb").click()
    lab.model.script(run("here = 1"), say("In the copy."))
    analyst.ask("Where now?", "In the copy.")
    assert analyst.value("copy.ipynb", "here") == "1"
