"""`rt.agents`."""

import subprocess
import sys
from pathlib import Path

from kernel_agent import Session
from kernel_agent.cli import main
from tests.scripted import run, say


def test_the_plugin_loads_nothing_else_at_the_start():
    code = (
        "import sys, kernel_agent.plugin; before = set(sys.modules)\n"
        "import kernel_agent.agents.external.plugin; print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == [f"kernel_agent.agents{end}" for end in ("", ".external", ".external.plugin")]


def test_a_cell_needs_approval_and_its_result_is_replayed(agents, given, model):
    answers, call = [], "r = rt.agents.run('tool', 'Make it.'); print(r['output'])"
    with Session("s.ipynb", on_question=lambda question: answers.pop()) as session:
        model.script(say("Hello."))
        session.ask("Hi.")
        assert "rt.agents" not in model.requests[-1].text

        given("tool", 'echo x >> ../runs; echo "Made with $MY_KEY."')
        given("spent", "echo 'Quota exceeded' >&2; exit 1")
        agents("add", "tool:a", "--env=MY_KEY=the-accounts-key")
        session.command("/mode plan")
        model.script(run(call), say("I can't."))
        session.ask("Delegate.")
        assert "rt.agents" in model.requests[-2].text
        assert "plan mode" in model.requests[-1].last
        assert not Path("../runs").exists()

        session.command("/mode build")
        answers.append("allow")
        model.script(run(call), say("Done."))
        session.ask("Delegate.")
        assert not answers
        assert "Made with [secret]." in model.requests[-1].last

        model.script(say("I finished it."))
        more = "rt.agents.run('spent', 'More.', r['session'], failover=['kernel-agent'])"
        assert "I finished it." in session.run(more).text
        assert "[Inferred, tool:a]\n\nMade with [secret]." in model.requests[-1].text
        assert "'accounts': ['a']" in session.run("print(rt.agents.list())").text
        for arguments, said in (
            ("'spent', 'Go.'", "Nobody is left"),
            ("'tool', 'Go.', session='../s'", "`session` must be"),
            ("'tool', ''", "must be text"),
            ("'none', 'Go.'", "no agent `none`"),
        ):
            assert said in session.run(f"rt.agents.run({arguments})").text

    assert main(["replay", "s.ipynb"]) == 0
    assert Path("../runs").read_text() == "x\n"
    assert not any("the-accounts-key" in file.read_text() for file in Path().rglob("*.ipynb"))


def test_a_notebook_of_foreign_calls_exports_and_is_continued(agents, given, model):
    used = '"id": "1", "type": "command_execution", "command": "ls", "aggregated_output": "a.txt"'
    said = '"id": "2", "type": "agent_message", "text": "One file."'
    lines = [f'{{"type": "item.completed", "item": {{{item}}}}}' for item in (used, said)]
    given("tool", "".join(f"echo '{line}'\n" for line in (*lines, '{"type": "turn.completed"}')))
    agents("run", "tool", "--session=s", "Look.")
    model.script(say("2"))
    with Session("s.ipynb", api="anthropic_messages") as session:
        assert session.ask("Add.").output == "2"
    call, result = (message["content"][0] for message in model.requests[0].messages[1:3])
    assert (call["name"], call["input"]) == ("command_execution", {"command": "ls"})
    assert not result.get("is_error")
    assert main(["export", "s.ipynb", "--to=markdown", "-o", "s.md"]) == 0
    assert "One file." in Path("s.md").read_text()
