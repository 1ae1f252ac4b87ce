import json
import resource
import subprocess

import pytest

from kernel_agent import KernelAgentError, Session
from tests.features.undo.support import disk, left, turn
from tests.plugins.test_worktree import git, make_repository, no_git_settings  # noqa: F401
from tests.support import cli


def everything(work):
    """The files, the branches, and what is staged in each checkout."""
    checkouts = [work, *(work / ".worktrees").glob("*/")]
    return (
        {name: found for name, found in disk(work).items() if ".git" not in name.split("/")},
        git("for-each-ref"),
        [git("status", "--porcelain", "--branch", cwd=folder) for folder in checkouts],
    )


@pytest.mark.parametrize("has_moved_on", [False, True])
def test_a_merge_is_undone_and_redone_between_the_turns_around_it(
    session, model, work, has_moved_on
):
    make_repository(work)
    session.command("/worktree new")
    if has_moved_on:
        git("commit", "--allow-empty", "-m", "Theirs")
    (work / "b.txt").write_text("staged\n")
    git("add", "b.txt")
    at_first = everything(work)
    turn(session, model, "rt.write('a.txt', 'two'); rt.write('new.txt', 'new')", prompt="Edit.")
    before = everything(work)
    session.command("/worktree merge")
    merged = everything(work)

    undone = session.undo()
    assert (undone.prompt, undone.not_restored) == ("merge of .worktrees/work", ())
    assert "main is back at" in undone.summary
    assert everything(work) == before
    assert session.run("rt.read('a.txt')").text.count("two") == 1
    assert session.redo().not_restored == ()
    assert everything(work) == merged

    turn(session, model, "rt.write('a.txt', 'three')", prompt="Edit again.")
    assert "The merge of .worktrees/work is redone" in json.dumps(model.requests[-1].body)
    at_last = everything(work)
    session.close()
    undone = json.loads(cli("undo", "session.ipynb", "--to", "3", "--json").stdout)
    assert undone["not_restored"] == []
    assert everything(work) == at_first
    assert cli("redo", "session.ipynb").returncode == 0
    assert everything(work) == at_last
    if has_moved_on:
        cli("undo", "session.ipynb", "--to", "2")
        with Session("session.ipynb") as resumed:
            assert ".worktrees/work" in resumed.run("import os; os.getcwd()").text


def test_undoing_a_merge_drops_none_of_the_persons_work(session, model, work):
    make_repository(work)
    code = ("rt.worktree.new(name='w'); rt.write('a.txt', 'two')", "rt.worktree.merge()")
    turn(session, model, *code)
    (work / "a.txt").write_text("theirs")
    dirty = everything(work)
    with pytest.raises(KernelAgentError, match=r"(?s)failed for the merge.*a\.txt.*undo again"):
        session.undo()
    assert everything(work) == dirty

    git("commit", "-am", "Theirs")
    committed = everything(work)
    steps = left(session.undo(), "step")
    assert steps["merge of .worktrees/w"].startswith("main has later commits. `git revert ")
    assert steps["move into .worktrees/w"] == "it stands"
    assert everything(work) == committed


def test_a_discard_is_undone_and_not_redone_over_later_work(session, work):
    make_repository(work)
    session.command("/worktree new")
    (file := work / ".worktrees/work/a.txt").write_text("two")
    session.command("/worktree discard")
    session.undo()
    assert file.read_text() == "two"
    file.write_text("three")
    assert "has changed since the undo" in session.redo().summary
    assert file.read_text() == "three"


def test_an_undo_of_a_merge_that_git_cannot_finish_changes_nothing(session, model, work):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    (work / "big.txt").write_text("x" * 300_000)
    make_repository(work)
    session.command("/worktree new")
    code = "rt.write('big.txt', 'y'); rt.write('a.txt', 'two'); rt.write('new.txt', 'new')"
    turn(session, model, code + "; import os; os.remove('b.txt')")
    before = everything(work)
    session.command("/worktree merge")
    session.close()
    merged = everything(work)
    failed = cli("undo", "session.ipynb", preexec_fn=small_files)
    assert (failed.returncode, "big.txt" in failed.stderr) == (1, True)
    assert everything(work) == merged
    assert cli("undo", "session.ipynb").returncode == 0
    assert everything(work) == before


def test_the_advice_takes_back_a_merge_that_had_a_conflict(session, model, work):
    make_repository(work)
    session.command("/worktree new")
    turn(session, model, "rt.write('a.txt', 'agent')")
    (work / "a.txt").write_text("mine")
    git("commit", "-am", "Mine")
    git("commit", "-am", "Theirs", cwd=(folder := work / ".worktrees/work"))
    git("merge", "-Xours", "-m", "Resolved", "main", cwd=folder)
    session.command("/worktree merge")
    git("commit", "--allow-empty", "-m", "Later")
    assert (work / "a.txt").read_text() == "agent"
    subprocess.run(session.undo().summary.split("`")[1], shell=True, check=True)
    assert (work / "a.txt").read_text() == "mine"


def test_a_merge_keeps_a_staged_file_in_its_way_and_a_save_that_comes_meanwhile(
    session, model, work
):
    make_repository(work)
    session.command("/worktree new")
    turn(session, model, "rt.write('n', 'new'); rt.write('a.txt', 'two'); rt.write('b.txt', 'two')")
    (work / "n").mkdir()
    (work / "n/mine").write_text("mine")
    git("add", "n")
    with pytest.raises(KernelAgentError, match="local changes to n/mine"):
        session.command("/worktree merge")
    assert git("status", "--porcelain").split() == ["A", "n/mine"]
    git("rm", "-rf", "n")

    git("config", "--global", "filter.saves.smudge", "echo mine > a.txt; echo Slow >&2; cat")
    (work / ".git/info").mkdir(exist_ok=True)
    (work / ".git/info/attributes").write_text("b.txt filter=saves\n")
    session.command("/worktree merge")
    assert [(work / name).read_text() for name in ("a.txt", "b.txt")] == ["mine\n", "two"]
