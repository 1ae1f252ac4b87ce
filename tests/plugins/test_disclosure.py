"""Rules, skills, the goal and prompt commands: what the model is told, and when."""

import subprocess

import pytest

from kernel_agent import KernelAgentError, Session
from kernel_agent.events import Notice
from tests.scripted import run, say
from tests.support import cells, cli


@pytest.fixture(autouse=True)
def own_home(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


def skill(folder, name, description):
    text = f"---\r\nname: {name}\r\ndescription: {description}\r\n---\r\nSteps for {name}.\r\n"
    write(folder / ".agents/skills" / name / "SKILL.md", text, "utf-8-sig")


def assert_only_grows(requests):
    for earlier, later in zip(requests, requests[1:], strict=False):  # noqa: RUF007
        assert later.messages[: len(earlier.messages)] == earlier.messages


def test_rules_load_as_the_work_reaches_them_and_changes_are_appended(work, model, tmp_path):
    write(work / "AGENTS.md", "Root rule one.")
    write(work / "api/AGENTS.md", "Api rule.", "utf-16")
    write(work / "api/deep/x.py", "x = 1")
    write(work / "web/AGENTS.md", "Web rule. Café.", "cp1252")
    write(tmp_path / "key.md", "Private.")
    (work / "linked").mkdir()
    (work / "linked/AGENTS.md").symlink_to(tmp_path / "key.md")
    model.script(
        run("open('api/deep/x.py').read()"),
        run("rt.cd('linked')"),
        run("rt.cd('../web')"),
        say("A"),
    )
    with Session("s.ipynb") as session:
        heard = []
        session.subscribe(heard.append)
        session.ask("Look around.")
    assert sum("web/AGENTS.md is not UTF-8" in e.text for e in heard if isinstance(e, Notice)) == 1
    first, touched, _, entered = (request.text for request in model.requests)
    assert "Root rule one." in first
    assert "api, linked, web" in first
    assert "Api rule." not in first
    assert "Api rule." in touched
    assert "Web rule." not in touched
    assert "Web rule." in entered
    assert "Private." not in entered

    write(work / "AGENTS.md", "Root rule two.")
    (work / "api/AGENTS.md").unlink()
    model.script(say("B"), say("C"))
    with Session("s.ipynb") as session:
        session.ask("Again.")
        session.ask("Once more.")
    last = model.requests[-1].text
    assert last.count("Root rule two.") == last.count("Web rule.") == 1
    assert last.count("`api/AGENTS.md` is gone") == 1
    assert_only_grows(model.requests)


def test_skills_are_indexed_and_read_on_demand(work, home, model):
    skill(work, "churn", "Use when: someone asks about churn")
    skill(home, "charts", "House style")
    write(work / ".agents/skills/churn/scripts/fit.py", "print('fit')")
    write(work / ".agents/skills/bare/SKILL.md", "No front matter.")
    write(work / "private.txt", "Private.")
    reads = ("'churn'", "'churn', 'scripts/fit.py'", "'churn', '../../../private.txt'", "'chrun'")
    model.script(run(*(f"rt.skills.read({given})" for given in reads)), say("A"), say("B"))
    with Session("s.ipynb") as session:
        heard = []
        session.subscribe(heard.append)
        session.ask("Churn?")
        assert [choice.value for choice in session.command("/skills").choices] == [
            "charts",
            "churn",
        ]
        assert "rt.skills.read('churn')" in session.command("/skills churn in May").prompt
        skill(home, "charts", "New house style")
        session.ask("More.")
    first, read, later = (request.text for request in model.requests)
    assert "Use when: someone asks about churn" in first
    assert "House style" in first
    assert "Steps for churn." not in first
    for part in (
        "Steps for churn.",
        "scripts/fit.py",
        "print('fit')",
        "leads outside",
        "are: churn",
    ):
        assert part in read
    assert "New house style" in later
    assert later.count("asks about churn") == 1
    assert sum("no `description`" in e.text for e in heard if isinstance(e, Notice)) == 1
    assert_only_grows(model.requests)


def test_the_goal_nudges_and_outlasts_compaction_and_resume(work, model):
    model.on("summary", say("Earlier work."))
    model.script(
        run("rt.goal.set('Ship it', ['load', 'plot']); rt.goal.note('Dates are UTC');"),
        say("Stopping."),
        run("rt.goal.done(1); rt.goal.pause('need the colours');"),
        say("Which colours?"),
    )
    with Session("s.ipynb") as session:
        assert session.ask("Begin.").output == "Which colours?"
        assert "open steps: load; plot" in model.requests[2].last
        session.command("/compact")
    model.script(run("rt.goal.done('plot')"), say("Done."))
    with Session("s.ipynb") as session:
        assert session.ask("Blue.").output == "Done."
        assert "2. [x] plot" in session.command("/goal").text
        session.command("/goal clear")
    for part in ("Ship it", "1. [x] load", "2. [ ] plot", "Dates are UTC"):
        assert part in model.requests[4].text
    with Session("s.ipynb") as session:
        assert session.command("/goal").text == "There is no goal."


def test_the_first_request_is_small_with_every_plugin_on(work, model):
    skill(work, "churn", "Use for questions about churn.")
    model.script(say("Hello."))
    with Session("s.ipynb") as session:
        session.ask("Hello.")
        assert "off" not in session.command("/plugins").text
    assert "rt.goal" in model.requests[0].text
    assert len(model.requests[0].raw) <= 6000


def test_the_users_own_commands_come_from_text_files(work, home, session):
    front = "\r---\rdescription: Be brief\rargument-hint: [topic]\r---\r"
    write(home / ".agents/commands/brief.md", front + "On $ARGUMENTS: {x}")
    write(work / ".agents/commands/old.md", "Café", "cp1252")
    write(work / ".agents/commands/two words.md", "Hello.")
    heard = []
    session.subscribe(heard.append)
    write(work / ".agents/commands/brief.md", "The project's.")
    write(work / ".agents/commands/audit.txt", "Audit the data.")
    write(work / ".agents/commands/exit.md", "Not ours.")
    assert session.command("/brief sales").prompt == "On sales: {x}"
    assert session.command("/audit of May").prompt == "Audit the data.\n\nof May"
    assert all(part in session.command("/help brief").text for part in ("[topic]", "Be brief"))
    old, spaced = (event.text for event in heard if isinstance(event, Notice))
    assert "old.md is not UTF-8" in old
    assert "two words.md needs a name" in spaced
    assert session.command("/exit").exit
    assert "Sum up this session" in session.command("/summary").prompt


def test_review_names_the_right_diff_and_changes_nothing(work, model):
    def git(line):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *who, *line.split()], check=True, capture_output=True)

    refused = cli("review")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "not in a git repository" in refused.stderr
    for line in ("init -b main", "commit --allow-empty -m a", "checkout -b topic"):
        git(line)
    with Session() as session:
        for target, shown in {
            "": "rt.diff()",
            "HEAD": "git show HEAD",
            "topic": "git diff main...topic",
            "main": "git diff main...HEAD",
            "main..topic": "git diff main..topic",
            "#12": "gh pr diff 12",
        }.items():
            assert shown in session.command(f"/review {target}").prompt
        for target in ("nope", "--output=x", "$(id)"):
            with pytest.raises(KernelAgentError, match="Name a commit"):
                session.command(f"/review {target}")
    model.script(run("open('fix.py', 'w')"), say("Fine."))
    assert cli("review", "topic").stdout == "Fine.\n"
    assert not (work / "fix.py").exists()


def test_init_may_write_the_rules(work, model):
    model.script(run("rt.write('AGENTS.md', 'Use tabs.')"), say("Written."))
    assert cli("init", "--session", "s.ipynb", "mention", "tabs").returncode == 0
    assert cells("s.ipynb", "user")[0].source.endswith("mention tabs")
    assert "from AGENTS.md:\nUse tabs." in model.requests[1].text
