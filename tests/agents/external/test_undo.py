import json
from pathlib import Path

from tests.agents.external.test_runs import item, prints
from tests.features.undo import support
from tests.support import cli, read_valid, start_cli, wait_for


def disk(work):
    return {name: found for name, found in support.disk(work).items() if ".ipynb" not in name}


def undo(*arguments):
    done = cli(*arguments, "s.ipynb", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_run_is_undone_and_redone_and_the_next_agent_is_told(agents, given, work):
    given("tool", "echo new > kept.txt; mkdir d; echo made > d/made.txt; rm gone.txt; echo Done.")
    given("listener", "cat")
    for name in ("kept.txt", "gone.txt"):
        Path(name).write_text("old")
    before = disk(work)
    agents("run", "tool", "--session=s", "Change things.")
    after = disk(work)

    undone = undo("undo")
    assert disk(work) == before != after
    assert (undone["prompt"], undone["restored"]) == ("Change things.", ["gone.txt", "kept.txt"])
    assert ("program", "tool") in [(left["kind"], left["name"]) for left in undone["not_restored"]]
    undo("redo")
    assert disk(work) == after
    undo("undo")
    read_valid("s.ipynb")
    assert "has taken back a turn" in agents("run", "listener", "--session=s", "Go on.").out


def test_a_file_that_no_reported_call_names_is_left_and_named(agents, given):
    call = {"type": "command_execution", "command": "echo 1 > ours.txt"}
    events = prints(
        item("started", **call), item("completed", **call, exit_code=0), {"type": "turn.completed"}
    )
    given("tool", f"{events}echo 1 > ours.txt; echo 2 > theirs.txt")
    agents("run", "tool", "--session=s", "Write.")
    undone = undo("undo")
    assert (undone["removed"], Path("theirs.txt").read_text()) == (["ours.txt"], "2\n")
    assert "theirs.txt" in [left["name"] for left in undone["not_restored"]]
    assert "undo with --all-files" in undone["notes"][0]
    undo("redo")
    assert undo("undo", "--all-files")["removed"] == ["ours.txt", "theirs.txt"]


def test_a_run_during_which_we_were_killed_is_the_turn_that_undo_names(agents, given, work):
    given("one", "echo 1 > a.txt")
    given("two", "echo 2 > a.txt; while [ -e a.txt ] && [ ! -e go ]; do sleep 0.05; done")
    agents("run", "one", "--session=s", "One.")
    with start_cli("agents", "run", "two", "--session=s", "Two.") as process:
        wait_for(lambda: Path("a.txt").read_text() == "2\n")
        process.kill()
    Path("go").touch()
    undone = undo("undo")
    assert undone["prompt"] == "Two."
    assert "any change that it made to files stands" in undone["not_restored"][0]["reason"]
