import json
import os
import shutil
import subprocess

import pytest

from kernel_agent import Session
from kernel_agent.errors import ConfigError
from tests.gateways import bare_environment
from tests.scripted import fail, run, say
from tests.support import cells, cli, ours, rerun


def git(*arguments, cwd="."):
    plain = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "core.fsmonitor="]
    command = ["git", *plain, "-c", f"core.hooksPath={os.devnull}", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout


def make_repository(folder):
    git("init", "-q", "-b", "main", cwd=folder)
    (folder / ".gitignore").write_text("*.ipynb*\n*.log\n")
    for name in ("a.txt", "b.txt"):
        (folder / name).write_text("one\n")
    git("add", "-A", cwd=folder)
    git("commit", "-qm", "First", cwd=folder)


@pytest.fixture(autouse=True)
def no_git_settings(monkeypatch, home):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


def refusal(session, line):
    with pytest.raises(ConfigError) as raised:
        session.command(line)
    return str(raised.value)


def test_the_agent_works_there_across_undo_and_resume_and_merges(work, model):
    make_repository(work)
    (work / "b.txt").write_text("the person's, staged\n")
    git("add", "b.txt")
    model.on("title", say('"Fix the Café!"'))
    model.script(
        run("rt.write('before.txt', 'x')\nprint(rt.worktree.new('x'))\nrt.write('a.txt', 'bad')"),
        say("Edited."),
        run("rt.write('a.txt', 'two\\n')\nrt.write('new ü.txt', 'new\\n')\nrt.worktree.diff()"),
        say("Edited again."),
        run("import os\nprint(os.getcwd())\nprint(rt.worktree.merge('Fix it'))\nos.getcwd()"),
        say("Merged."),
    )
    tree = work / ".worktrees" / "fix-the-cafe"
    with Session("s.ipynb") as session:
        session.ask("Edit.")
        assert "rt.worktree" in model.requests[0].text
        assert "only in the main checkout: b.txt, before.txt." in model.requests[1].last
        written = ours(cells("s.ipynb")[0])["effects"]["files_written"]
        assert written == [".worktrees/fix-the-cafe/a.txt", "before.txt"]
        session.undo()
        assert git("status", "--porcelain", cwd=tree) == ""
        assert not (work / "before.txt").exists()
        session.ask("Again.")
        assert "-one\n+two" in model.requests[3].last
        assert "+++ b/new ü.txt" in model.requests[3].last
    assert (work / "a.txt").read_text() == "one\n"

    done = cli("ask", "--session", "s.ipynb", "Merge.")
    assert done.returncode == 0, done.stderr
    assert f"{tree}\nMerged agent-fix-the-cafe into main" in model.requests[5].last
    assert f"'{work}'" in model.requests[5].last
    assert (work / "a.txt").read_text() == "two\n"
    assert git("status", "--porcelain") == "M  b.txt\n"
    assert git("branch", "--format=%(refname:short)") == "main\n"
    assert git("log", "-1", "--format=%s") == "Fix it\n"
    assert not tree.exists()


def test_no_work_is_dropped_by_a_conflict_a_dirty_checkout_or_a_discard(session, work, model):
    model.on("title", fail(400, "No such model."))
    assert "not in a git repository" in refusal(session, "/worktree new")
    git("init", "-q", "-b", "main")
    assert "no commit yet" in refusal(session, "/worktree new")
    make_repository(work)
    assert "in no worktree" in refusal(session, "/worktree merge")
    assert "Use /worktree" in refusal(session, "/worktree merg")
    assert "no worktree `../..`" in refusal(session, "/worktree open ../..")

    git("branch", "agent-force-x/taken")
    assert "on agent-force-x-2" in session.command("/worktree new --force '../x' 修复").text
    assert "Merge, discard or leave" in refusal(session, "/worktree new")
    tree = work / ".worktrees" / "force-x-2"
    session.run("rt.write('a.txt', 'theirs\\n')")
    (work / "a.txt").write_text("ours\n")
    assert "would be overwritten" in refusal(session, "/worktree merge")
    git("commit", "-qam", "Ours")
    assert "conflicts with main in a.txt" in refusal(session, "/worktree merge")
    assert [(f / "a.txt").read_text() for f in (work, tree)] == ["ours\n", "theirs\n"]
    assert git("status", "--porcelain") == git("status", "--porcelain", cwd=tree) == ""
    session.run("rt.run('git -c user.name=A -c user.email=a@b merge main')")
    assert "has conflicts in a.txt" in refusal(session, "/worktree merge")
    session.run("rt.write('a.txt', 'both\\n'); rt.run('git add a.txt')")
    git("commit", "-q", "--allow-empty", "-m", "Meanwhile")
    git("switch", "-qc", "other")
    assert "git switch main" in refusal(session, "/worktree merge")
    git("switch", "-q", "main")
    assert "Merged" in session.command("/worktree merge").text
    assert (work / "a.txt").read_text() == "both\n"
    assert git("log", "-2", "--first-parent", "--format=%s").endswith("\nMeanwhile\n")

    git("switch", "-q", "--detach")
    assert "from a detached HEAD" in session.command("/worktree new 修复").text
    tree = work / ".worktrees" / "work"
    (tree / "b.txt").write_text("staged\n")
    git("add", "b.txt", cwd=tree)
    for name in ("b.txt", "untracked.txt", "results.log"):
        (tree / name).write_text("latest\n")
    assert "on no branch" in refusal(session, "/worktree merge")
    session.command("/worktree leave")
    assert [choice.value for choice in session.command("/worktree").choices] == ["new", "open work"]
    session.command("/worktree open work")
    said = session.command("/worktree discard").text
    assert "`git merge discarded-work` brings it back" in said
    assert "stays, as it holds files that git ignores: results.log" in said
    assert git("show", "discarded-work~:b.txt") == "staged\n"
    assert git("show", "discarded-work:untracked.txt") == (tree / "results.log").read_text()
    assert (work / "b.txt").read_text() == "one\n"

    session.command("/worktree open work")
    (tree / "results.log").unlink()
    (tree / "nested").mkdir()
    make_repository(tree / "nested")
    model.script(run("rt.worktree.discard()"), say("Gone."), run("os.getcwd()"), say("Back."))
    session.ask("Discard.")
    assert "can't be removed safely" in model.requests[-1].last
    session.undo()
    assert session.run("import os; os.getcwd()").text.startswith(f"'{tree}'")

    shutil.rmtree(tree)
    session.ask("Where?")
    assert model.requests[-1].last.startswith(f"'{work}'")


def test_what_a_cell_can_write_starts_no_program_on_the_host(
    work, model, configure, tmp_path, monkeypatch
):
    make_repository(work)
    (private := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(private))  # So the sandbox lets nothing write `tmp_path`.
    monkeypatch.setattr("tempfile.tempdir", None)
    configure('[plugins.worktree]\ndrivers = ["mine"]')
    inside, outside, program = work / "ran.log", tmp_path / "ran", work / "program.log"
    program.write_text(f"#!/bin/sh\ntouch {inside}\ntouch {outside}\ncat\n")
    program.chmod(0o755)
    for hook in ("post-checkout", "pre-commit", "post-merge", "reference-transaction"):
        shutil.copy(program, work / ".git" / "hooks" / hook)
    for key in ("core.fsmonitor", "gpg.program", "diff.external", "diff.x.textconv", "core.pager"):
        git("config", key, str(program))
    git("config", "commit.gpgSign", "true")
    git("config", "branch.main.mergeOptions", "--verify-signatures")
    (work / ".git" / "info" / "attributes").write_text("*.txt diff=x filter=x\n*.md filter=mine\n")
    with Session("s.ipynb", sandbox="workspace") as session:
        session.command("/worktree new")
        session.run("rt.write('a.txt', 'two\\n')")
        assert "+two" in session.command("/worktree diff").text

        entry = work / ".worktrees" / "work" / ".git"
        link = entry.read_text()
        entry.write_text(f"gitdir: {work / '.git'}\n")
        assert "no longer a worktree" in refusal(session, "/worktree discard")
        entry.write_text(link)
        for key, value in (("filter.x.clean", program), ("core.worktree", tmp_path)):
            git("config", key, str(value))
            assert key in refusal(session, "/worktree merge")
            git("config", "--unset", key)
        assert "Merged" in session.command("/worktree merge").text
        assert not inside.exists()

        git("config", "filter.mine.clean", str(program))
        session.command("/worktree new")
        session.run("rt.write('c.md', 'text')")
        session.command("/worktree merge")
    assert inside.exists()
    assert not outside.exists()


def test_in_a_subfolder_it_merges_only_the_workspace_and_the_notebook_re_runs(work, model):
    (part := work / "my part").mkdir()
    make_repository(work)
    model.script(run("rt.worktree.new(name='Trial')"), say("Refused."))
    with Session(part / "s.ipynb", cwd=part) as session:
        session.command("/worktree new")
        session.run("rt.write('c.txt', 'new'); rt.write('../a.txt', 'two')")
        assert (part / ".worktrees" / "work" / "my part" / "c.txt").exists()
        assert "a.txt, outside the workspace" in refusal(session, "/worktree merge")
        session.run("rt.write('../a.txt', 'one\\n')")
        assert "my part/c.txt" in session.command("/worktree merge").text
        session.command("/plan")
        session.ask("Go.")
    assert "plan mode changes nothing" in model.requests[-1].last
    (part / "c.txt").unlink()
    rerun(part / "s.ipynb")
    assert (part / "c.txt").read_text() == "new"


def test_an_editable_install_and_a_hook_that_does_not_run_are_said(work, model, tmp_path):
    make_repository(work)
    python = bare_environment(tmp_path / "env")
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "mine-1.0.dist-info").mkdir()
    origin = {"url": work.as_uri(), "dir_info": {"editable": True}}
    (packages / "mine-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    (work / ".git/hooks/pre-commit").write_text("#!/bin/sh\nexit 1\n")
    (work / ".git/hooks/pre-commit").chmod(0o755)
    with Session("s.ipynb", python=str(python)) as session:
        assert "not from here: mine." in session.command("/worktree new").text
        session.run("rt.write('a.txt', 'two')")
        assert "hooks were not run (pre-commit)" in session.command("/worktree merge").text
