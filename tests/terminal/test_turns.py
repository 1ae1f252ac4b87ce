"""What a turn looks like, and what the keys do while it runs."""

import re
import signal
from pathlib import Path

import PIL.Image
import pytest

from kernel_agent.terminal import messages
from tests.scripted import cut, fail, run, say, stall
from tests.support import cells, is_running
from tests.terminal.driver import ALT_ENTER, CTRL_C, CTRL_O, DOWN, ENTER, ESC

WAIT = """\
import os, time
print("wait" + "ing", flush=True)
while not os.path.exists("go"): time.sleep(0.02)"""
PLOT = "from IPython.display import Image\nImage('dot.png')"


def test_a_turn_shows_reasoning_cells_diffs_plots_and_markdown(terminal, model, work, configure):
    configure("[terminal]\nnotify_after = 0.001\n[models.scripted]\nprice = {input=9, output=9}\n")
    (work / "notes.txt").write_text("old line\n")
    PIL.Image.new("RGB", (80, 40), "red").save(work / "dot.png")
    model.script(
        run(
            "rt.edit('notes.txt', 'old', 'new')", PLOT, text="Editing.", reasoning="A private plan"
        ),
        run("for n in range(100): print(f'row-{n}-')"),
        say("# Result\nIt is **bold**.\n\n| name | kg |\n|---|---|\n| Gentoo | five |"),
    )
    screen = terminal(columns=160)
    screen.ready()
    screen.say("Go", "Gentoo")
    screen.ready()
    assert "It is bold." in screen.text and "|---|" not in screen.text
    assert (screen.colour_of("-old line"), screen.colour_of("+new line")) == ("red", "green")
    assert screen.colour_of("for n in") != screen.colour_of("Editing.")
    assert re.search(r"=> .*notes\.txt", screen.text)
    assert PIL.Image.open(re.search(r"Plot: (\S+)", screen.text)[1]).size == (80, 40)
    status = r"scripted · build · kernel ready · context \d+% · \$0\.\d*[1-9]"
    screen.until(lambda: re.search(status, screen.text))
    assert screen.raw.count("\x07") == 1

    assert "row-99-" in screen.text
    for folded in ("row-50-", "A private plan"):
        assert folded not in screen.text
        screen.press(CTRL_O)
        screen.see(folded)
    for how, opening in (("kitty", "\x1b_Ga=T,f=100"), ("iterm", "\x1b]1337;File=inline=1")):
        screen.say(f"/config terminal.images {how}", f'Saved terminal.images = "{how}"')
        screen.press(f">>> Image('dot.png'){ENTER}")
        screen.until(
            lambda opening=opening: re.search(re.escape(opening) + ".*iVBORw0", screen.raw)
        )
    screen.leave()


def test_typing_during_a_turn_reaches_the_model_and_is_never_lost(terminal, model, work):
    model.script(run(WAIT), say("First done."), stall(say("Half a thought, and the rest.")))
    screen = terminal("--session", "s.ipynb")
    screen.ready()
    screen.say("Start", "    waiting")
    screen.say("use kilograms", "next: use kilograms")
    screen.say("/status", "Notebook  s.ipynb")
    (work / "go").touch()
    screen.see("First done.")
    assert "use kilograms" in model.requests[1].last

    screen.ready()
    screen.say("Think", "Half a")
    screen.say("and grams", "next: and grams")
    screen.press(CTRL_C)
    screen.see("Interrupted.")
    screen.ready("and grams")
    assert model.abandoned.wait(90)

    # `rt.submit` ends the turn with no further step, so these words start the next one.
    (work / "go").unlink()
    model.script(run(WAIT.replace("wait", "paus", 1) + "\nrt.submit('handed in')"), say("Late."))
    screen.say("", "    pausing")
    screen.say("one more thing", "next: one more thing")
    (work / "go").touch()
    screen.see("Late.")
    screen.leave()
    said = [cell.source.rpartition("\n")[2] for cell in cells("s.ipynb", "user")]
    assert said == ["Start", "use kilograms", "Think", "and grams", "one more thing"]


def test_esc_stops_a_cell_a_reply_or_a_question_but_first_closes_a_menu(terminal, model, work):
    model.script(run(WAIT), stall(say("Half a thought, and the rest.")), run(WAIT), run("input()"))
    screen = terminal()
    screen.ready()
    screen.say("Start", "    waiting")
    screen.press("/stat")
    screen.see("❯ /status")
    screen.press(ESC)
    screen.until(lambda: "❯ /status" not in screen.text)
    screen.press(f"\x15one{ALT_ENTER}two{ESC}q!")  # Alt-Enter and Alt-Q also start with Esc.
    screen.see("› one\n  twoq!")
    (work / "go").touch()
    screen.see("Half a")
    screen.press(ESC)
    screen.ready("one\n  twoq!")
    assert model.abandoned.wait(90) and screen.text.count("Interrupted.") == 1

    (work / "go").unlink()
    screen.press(ENTER)
    screen.until(lambda: screen.text.count("    waiting") == 2)
    screen.press(ESC)
    screen.until(lambda: screen.text.count("Interrupted.") == 2)
    screen.ready()
    screen.say("Ask me", "Enter answers")
    screen.press(ESC)
    screen.until(lambda: screen.text.count("Interrupted.") == 3)
    screen.ready()


def test_interrupts_and_failures_keep_the_session_and_its_variables(terminal, model):
    model.script(run(f"kept = 6 * 7\n{WAIT}"), fail(400, "No such thing."))
    model.script(cut(say("A reply that breaks off.")), say("A whole reply."))
    screen = terminal()
    screen.ready()
    screen.say("Start", "    waiting")
    screen.press(CTRL_C)
    screen.see("Interrupted.")
    screen.say("Again", "No such thing")
    screen.say("Once more", "A whole reply.")
    screen.ready()
    assert screen.text.count("No such thing") == 1 and "A reply that" not in screen.text
    screen.say(">>> print(f'kept={kept} pid={os.getpid()}.')", "kept=42")
    screen.ready()
    screen.press(CTRL_C)
    screen.see("Ctrl-D or /exit leaves.")
    screen.child.kill(signal.SIGTERM)
    assert screen.ended() == 128 + signal.SIGTERM
    (notebook,) = Path("agent-sessions").glob("*.ipynb")
    assert f"kernel-agent restore {notebook}" in screen.text
    assert not is_running(int(re.search(r"pid=(\d+)", screen.text)[1]))


def test_approvals_and_questions_are_answered_inline(terminal, model, work, home):
    asks = "import getpass\nprint(rt.ask('Which?', ['cats', 'dogs']), len(getpass.getpass('Pin')))"
    model.script(run("open('first', 'w')"), run("open('second', 'w')"), run(asks), say("Over."))
    screen = terminal("--mode", "ask", "--session", "s.ipynb")
    screen.ready()
    screen.say("Go", "❯ n  Deny")
    assert ">>> open('first', 'w')" in screen.text
    screen.say("actually, name it second", ">>> open('second', 'w')")
    screen.see("❯ n  Deny")
    screen.say("y", "import getpass")
    screen.see("❯ n  Deny")
    screen.say("y", "❯ cats")
    screen.say(DOWN, "Hidden")
    screen.say("hunter2-pin", "dogs 11")
    screen.see("Over.")
    screen.leave()
    assert not (work / "first").exists() and (work / "second").exists()
    assert "actually, name it second" in model.requests[1].last
    kept = (home / "state/kernel-agent/history").read_text() + (work / "s.ipynb").read_text()
    assert "hunter2" not in screen.raw + kept


def test_an_export_ends_with_a_link(terminal, model, work):
    model.script(run("rt.answer(f'It is {6 * 7}.')"))
    screen = terminal("--session", "s.ipynb")
    screen.ready()
    screen.say("Go", "It is 42.")
    screen.ready()
    screen.say("/export report 'a b.html'", "Saved a b.html")
    screen.until(lambda: f"\x1b]8;;{work.as_uri()}/a%20b.html\x1b\\" in screen.raw)


def test_a_preview_a_diff_a_shell_command_and_clear(terminal, model, work):
    (work / "a.py").write_text("rate = 1\nname = 'x'\n")
    edits = "new = 'rate = 2'\nrt.edit('a.py', 'rate = 1', new)\nrt.write('.env', 'PIN=' + '7' * 6)"
    model.script(run(edits), say("Edited."), run("rt.write('b.py', 'b = 3')"), say("Written."))
    screen = terminal("--mode", "ask", "--session", "s.ipynb")
    screen.ready()
    screen.say("Go", "❯ n  Deny")
    assert "-rate = 1\n+rate = 2" in screen.text
    assert (work / "a.py").read_text().startswith("rate = 1") and not (work / ".env").exists()
    screen.say("a", "Edited.")
    screen.ready()
    screen.say("More", "Written.")
    screen.ready()
    screen.say("/diff 1", "diff --git a/b.py")
    assert "a.py" not in screen.text.partition("/diff 1")[2]
    screen.ready()
    screen.say("/diff", "may hold secrets")
    shown = screen.text.rpartition("/diff")[2]
    assert "-rate = 1\n+rate = 2" in shown and "777777" not in screen.text
    screen.ready()
    screen.say("!wc -l a.py", "2 a.py")
    screen.ready()
    screen.say("!new=shell; echo {new}-$new", "{new}-shell")
    screen.ready()
    (work / "raw data").mkdir()
    screen.say("!cd 'raw data'", "/raw data")
    screen.ready()
    screen.say("!touch here && export A=1", "a shell of its own")
    assert (work / "raw data/here").exists()
    screen.ready()
    screen.say("!cd nowhere", "FileNotFoundError")
    screen.ready()
    screen.say("/clear", "This is a new session.")


@pytest.mark.parametrize(
    ("effect", "lines"),
    [
        ("moves", ["cd", "cd ..", " cd ~/x", 'cd "a b"', "cd a\\ b"]),
        ("is told", ["cd $X", "cd -", "cd a b", "mkdir a && cd a", "pushd a", "A='b c'", "cd 'a"]),
        ("is told", ["export A=$(b; c)", "source v/bin/activate;", ". ./env", "conda activate a"]),
        ("runs", ["cd a && make", "A=1 make", "cdk ls", "echo 'a; cd b'", "./run", "set"]),
    ],
)
def test_a_shell_line_never_changes_its_own_shell_in_silence(effect, lines):
    for line in lines:
        moves = "os.chdir" in messages.cell_code(f"!{line}")
        is_told = messages.lost_with_shell(f"!{line}") is not None
        assert (moves, is_told) == (effect == "moves", effect == "is told"), line


def test_an_exit_during_an_undo_still_shows_its_report(terminal, model, work):
    slow_fork = (
        "import os, time\nx = 7\n"
        "def wait():\n    while os.path.exists('hold'): time.sleep(0.005)\n"
        "os.register_at_fork(before=wait)"
    )
    model.script(run(slow_fork), say("Loaded."))
    screen = terminal()
    screen.ready()
    screen.say("Go", "Loaded.")
    screen.ready()
    (work / "hold").touch()
    screen.say("/undo", "Working")
    screen.say("/exit", "/exit")
    (work / "hold").unlink()
    screen.ended()
    assert 'Undid "Go".' in screen.text
