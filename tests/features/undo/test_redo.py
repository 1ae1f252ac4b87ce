import json
import resource
from dataclasses import asdict

import pytest

from kernel_agent import KernelAgentError, Session
from kernel_agent.errors import ConfigError
from tests.features.undo.support import disk, left, turn
from tests.scripted import run, say
from tests.support import cells, cli, ours, read_valid


def step(session, model, name):
    code = f"log.append({name!r}); open('log', 'a').write({name!r}); open({name!r}, 'w').close()"
    turn(session, model, code, prompt=f"Add {name}.")


def state(session, work):
    made = "".join(sorted(name for name in disk(work) if len(name) == 1))
    return session.run("print(*log, sep='')").text.strip(), (work / "log").read_text(), made


def test_a_number_takes_that_many_turns_and_a_redo_brings_them_back(session, model, work):
    session.run("log = ['-']; open('log', 'w').write('-')")
    for name in "abc":
        step(session, model, name)
    listing = session.command("/history").text.splitlines()
    assert listing[0].endswith("`/undo N` takes back turns 1 to N.")
    assert listing[2].startswith('2. "Add b." (')
    assert [(t.number, t.prompt) for t in session.undo_history()][1] == (2, "Add b.")
    for line in ("/undo 4", "/undo 0", "/undo -1", "/undo last"):
        with pytest.raises(ConfigError, match="/history"):
            session.command(line)
    with pytest.raises(KernelAgentError, match="no turn to redo"):
        session.redo()
    assert state(session, work) == ("-abc", "-abc", "abc")

    assert session.command("/undo 2").text.startswith('Undid 2 turns: "Add c.", "Add b.".\n')
    assert state(session, work) == ("-a", "-a", "a")
    session.undo()
    assert state(session, work) == ("-", "-", "")
    assert session.command("/redo").text.startswith('Redid "Add a.".\n')
    assert state(session, work) == ("-a", "-a", "a")
    redone = session.redo()
    assert (redone.prompts, redone.not_restored) == (("Add c.", "Add b."), ())
    assert state(session, work) == ("-abc", "-abc", "abc")
    session.undo(to=3)
    assert state(session, work) == ("-", "-", "")


def test_a_new_turn_starts_a_branch_and_neither_branch_is_lost(session, model, work):
    session.run("log = ['-']; open('log', 'w').write('-')")
    step(session, model, "a")
    session.undo()
    step(session, model, "b")
    advice = 'To redo "Add a.", first undo the turn made since.'
    with pytest.raises(KernelAgentError, match=advice):
        session.redo()
    assert advice in session.command("/history").text
    assert state(session, work) == ("-b", "-b", "b")

    session.undo()
    assert session.command("/history").text.endswith('\n1. "Add b."\n2. "Add a."')
    session.command("/redo 2")
    assert state(session, work) == ("-a", "-a", "a")
    session.undo()
    session.redo(2)
    assert state(session, work) == ("-b", "-b", "b")


def test_an_undo_under_an_answer_that_ran_no_cell_says_that_it_takes_an_earlier_turn(
    session, model
):
    turn(session, model, "y = 1", prompt="First.")
    turn(session, model, "x = 1", prompt="Set.")
    model.script(say("It is 1."))
    session.ask("What is x?")
    assert session.command("/undo").text.splitlines() == [
        'Undid "Set.".',
        "Variables removed: x",
        'That is an earlier turn: no cell ran for "What is x?".',
    ]
    assert session.undo().notes == ()
    assert session.command("/history").text.endswith('Can be redone after those: "Set."')


def test_an_undo_from_the_shell_keeps_earlier_variables_for_the_next_resume(work, model):
    def resumed():
        with Session("session.ipynb", mode="auto") as session:
            return session.run("print(rows, 'extra' in dir())").text.strip()

    for code in ("rows = [1]", "rows.append(2); extra = 3"):
        with Session("session.ipynb", mode="auto") as session:
            turn(session, model, code)
    assert "The next resume loads from a checkpoint: rows." in cli("undo", "session.ipynb").stdout
    assert resumed() == "[1] False"
    assert cli("redo", "session.ipynb").returncode == 0
    assert resumed() == "[1, 2] True"


def test_an_array_that_the_turn_made_read_only_can_be_written_again(session, model):
    session.run("import numpy as np; a = np.arange(3)")
    turn(session, model, "a.setflags(write=False)")
    assert session.undo().variables == ("a",)
    assert session.run("a.flags.writeable").text.startswith("True")
    assert session.redo().variables == ("a",)
    assert session.run("a.flags.writeable").text.startswith("False")


def test_redone_cells_are_as_they_were_and_the_model_is_told(work, model):
    with Session("session.ipynb", mode="auto", on_question=lambda _: "typed") as session:
        hang = "import threading; threading.Event().wait()"
        model.script(run("print(input()); 7"), run("1 / 0"), run(hang, timeout_s=0.1), say("Oh."))
        session.ask("Go.")
        before, sent = read_valid(session.path).cells, model.requests[-1].body["messages"]
        assert [ours(c)["status"] for c in cells(session.path)] == ["ok", "error", "timeout"]
        session.undo()
        session.redo()
        assert read_valid(session.path).cells[: len(before)] == before
        turn(session, model, "pass")
    later = model.requests[-1].body["messages"]
    assert later[: len(sent)] == sent
    assert "The person has brought back a turn" in json.dumps(later)
    assert "has edited" not in json.dumps(later)
    assert "may not have run" not in json.dumps(later)


def test_a_restore_that_fails_exits_1_and_can_be_tried_again(work, model):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    (work / "big").write_bytes(b"1" * 300_000)
    first = disk(work)
    with Session("session.ipynb", mode="auto") as session:
        turn(session, model, "open('big', 'w').write('2')", prompt="Shrink.")
        turn(session, model, "open('small', 'w').close()", prompt="Add.")
    last = disk(work)

    failed = cli("undo", "session.ipynb", "--to", "2", preexec_fn=small_files)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "The undo failed for big (File too large)." in failed.stderr
    assert (work / "big").read_text() == "2"
    assert [ours(cell)["status"] for cell in cells("session.ipynb")] == ["ok", "ok"]
    assert cli("undo", "session.ipynb", "--to", "2").stdout.startswith("Undid 2 turns:")
    assert disk(work) == first

    listing = json.loads(cli("redo", "session.ipynb", "--list", "--json").stdout)
    assert listing == [{"number": 1, "prompts": ["Add.", "Shrink."]}]
    assert json.loads(cli("redo", "session.ipynb", "--json").stdout)["action"] == "redo"
    assert disk(work) == last


def test_only_a_program_that_may_have_changed_something_is_warned_of(session, model, work):
    session.run("!git init -q")
    turn(session, model, "!git status --short | wc -l", "rt.run('git log')")
    assert session.undo().summary == 'Undid "Go.".'
    turn(session, model, "!git status", "!git config user.name Test")
    reason = "any change to the index, branches, stash or a remote stands"
    assert [asdict(left) for left in session.undo().not_restored] == [
        {"kind": "program", "name": "git", "reason": reason}
    ]


def test_the_commands_speak_chinese(work, model, configure):
    configure('[terminal]\nlanguage = "zh"')
    with Session("session.ipynb", mode="auto") as session:
        turn(session, model, "x = 1")
        assert session.command("/undo").text == '已撤销 "Go."。\n已移除变量：x'
        assert session.command("/history").text.startswith("没有可撤销的轮次。\n已撤销的轮次")
        assert session.command("/redo").text.startswith('已重做 "Go."。')
    assert 'Redid "Go."' in cells("session.ipynb", "notice")[-1].source


def test_an_undo_that_the_notebook_cannot_record_says_so_and_stays_on_offer(work, model):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    with Session("session.ipynb", mode="auto") as session:
        turn(session, model, "rt.write('a', '1')  # " + "long " * 50_000, prompt="One.")
        turn(session, model, "rt.write('a', '2')", prompt="Two.")
    failed = cli("undo", "session.ipynb", preexec_fn=small_files)
    assert failed.returncode == 1
    assert "can't be written (File too large). Variables and cells are as" in failed.stderr
    assert (work / "a").read_text() == "2"

    with Session("session.ipynb", mode="auto") as session:
        turn(session, model, "x = 1", prompt="Three.")
        # It can be written as it is, but not with the marks of the undo.
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (session.path.stat().st_size, limits[1]))
        try:
            with pytest.raises(KernelAgentError, match="It has changed the variables x"):
                session.undo()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [session.undo().prompt for _ in range(2)] == ["Three.", "Two."]
    assert (work / "a").read_text() == "1"


def test_a_name_that_the_person_has_assigned_stays_even_with_the_same_value(session, model):
    session.run("y = 1")
    turn(session, model, "import json, math; y = 7; z = 2")
    session.run("%%time\nimport json")
    session.run("y = 7\nif not y: z = 2\nmath = typo()")
    undone = session.undo()
    assert undone.variables == ("math", "z")
    assert left(undone, "variable") == dict.fromkeys(
        ["json", "y"], "a cell of your own has assigned it since"
    )
    assert session.run("json.dumps(y)").text == "'7'"
    assert session.redo().variables == ("math", "z")


def test_a_resume_after_the_undo_of_a_refused_cell_lacks_its_variables(work, model, configure):
    configure("[safety]\nforbidden = ['secret']")
    with Session("session.ipynb", mode="auto") as session:
        turn(session, model, "x = 1")
        model.script(run("x = 2; open('terces'[::-1], 'w')"), say("Refused."))
        session.ask("Again.")
    assert cli("undo", "session.ipynb").returncode == 0
    with Session("session.ipynb") as session:
        assert session.run("x").text == "1"
