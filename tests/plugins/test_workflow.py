import json
import re
import threading

import pytest

from kernel_agent import KernelAgentError, Session, replay
from kernel_agent.plugins.workflow import files, graph
from tests.scripted import run, say
from tests.support import cells, ours, read_valid, start_cli, wait_for


def by_prompt(model, **scripts):
    """Each agent follows the script whose name its prompt starts with."""

    def step(request):
        name = re.search(rf"^({'|'.join(scripts)})\b", request.text, re.MULTILINE)[1]
        return scripts[name][sum(m["role"] == "assistant" for m in request.messages)]

    model.on("turn", step)


def counted(name, then=""):
    """Code that leaves a mark each time that it runs."""
    return f"import os, time\nwith open('{name}', 'a') as file: file.write('x')\n{then}"


def until(name):
    return f"while not os.path.exists('{name}'): time.sleep(0.02)\n"


def runs_of(work, *names):
    return [len((work / name).read_text()) if (work / name).exists() else 0 for name in names]


def only_run(session):
    (choice,) = session.command("/workflow").choices
    return choice.value


def test_branches_run_side_by_side_and_feed_later_steps(work, model):
    steps = {
        # Neither of these ends until the other has begun.
        "left": {"code": counted("l", until("r") + "{n * 2 for n in numbers}")},
        "right": {"code": counted("r", until("l") + "print(os.getpid() > 0)")},
        "draft": {"agent": "Write about {left} and {right}.", "needs": ("left", "right")},
        "check": {"review": "Publish {draft}", "needs": "draft"},
        "save": {"code": "out = (draft, max(left), check)", "needs": ["check"], "returns": "out"},
    }
    code = f"rt.workflow.run({{'steps': {steps!r}}}, {{'numbers': [1, 2]}})['outputs']['save']"
    by_prompt(model, Lead=[run(code), say("Done.")], Write=[run("len(left)"), say("Two.")])
    asked = []
    with Session(
        "s.ipynb", on_question=lambda q: asked.append(q.text) or "approve Fine"
    ) as session:
        session.ask("Lead.")
    *links, result = cells("s.ipynb")[0].outputs
    assert result.data["text/plain"] == "('Two.', 4, 'Fine')"
    assert "Write about [2, 4] and True." in model.requests[1].text
    assert [question.partition(", ")[2] for question in asked] == ["check: Publish Two."]
    notebooks = [re.search(r"\]\((.*)\)", link.data["text/markdown"])[1] for link in links]
    assert len(notebooks) == 4 and replay(work / notebooks[-1]).verdict == "reproduced"
    assert runs_of(work, "l", "r") == [1, 1]


def test_after_kill_9_nothing_finished_or_in_doubt_runs_again(work, model):
    steps = {
        "first": {"code": counted("first", "41")},
        "pay": {"code": counted("pay", until("go") + "first + 1"), "needs": ["first"]},
        "think": {"agent": "Think.", "needs": ["first"]},
        "last": {"code": "f'{pay} {think}'", "needs": ["pay", "think"]},
    }
    (work / "flow.json").write_text(json.dumps({"steps": steps}))
    by_prompt(
        model,
        Lead=[run("rt.workflow.run('flow.json')")],
        Think=[run(counted("think", until("go"))), say("Thought.")],
    )
    with Session("s.ipynb") as session:
        with start_cli("ask", "Lead.") as host:
            try:
                wait_for(lambda: runs_of(work, "pay", "think") == [1, 1])
                id = only_run(session)
                assert f"{id}: running" in session.command(f"/workflow {id}").text
                with pytest.raises(KernelAgentError, match="in another session"):
                    session.command(f"/workflow resume {id}")
            finally:
                host.kill()
        assert "pay: unknown" in session.command(f"/workflow {id}").text
        again = session.run("rt.workflow.run('flow.json')")
        assert f"{id}: interrupted" in again.text and f"/workflow retry {id} pay" in again.text
        assert "think: done" in again.text and "outcome is unknown" in model.requests[-1].text
        assert "nobody is there" in session.run(f"rt.workflow.resume({id!r}, retry='pay')").text
        assert runs_of(work, "first", "pay", "think") == [1, 1, 1]
        (work / "go").touch()
        assert "42 Thought." in session.command(f"/workflow retry {id}").text
        assert runs_of(work, "first", "pay", "think") == [1, 2, 1]


def test_a_review_waits_for_a_later_session(work, model):
    (work / ".agents/workflows").mkdir(parents=True)
    (work / ".agents/workflows/release.yaml").write_text(
        "inputs: {version: null}\n"
        "steps:\n"
        "  - {name: gate, review: 'Release {version}?'}\n"
        "  - {name: other, review: 'Announce it?'}\n"
        '  - {name: ship, needs: gate, code: \'rt.write("shipped", f"{version + 1} {gate}")\'}\n'
        '  - {name: tell, needs: other, code: \'rt.write("told", "")\'}\n'
    )
    with Session("one.ipynb") as session:
        with pytest.raises(KernelAgentError, match="needs a value for: version"):
            session.command("/workflow run release")
        assert "Release 2?" in session.command("/workflow run release version=2").text
        id = only_run(session)
        assert "'waiting'" in session.run(f"rt.workflow.resume({id!r})['status'],").text
    with Session("two.ipynb", on_question=lambda question: "no idea") as session:
        assert f"approve {id} gate" in [c.value for c in session.command(f"/workflow {id}").choices]
        with pytest.raises(KernelAgentError, match="gate, other"):
            session.command(f"/workflow approve {id}")
        assert f"{id}: waiting" in session.command(f"/workflow approve {id} gate It's good").text
        assert f"{id}: rejected" in session.command(f"/workflow reject {id}").text
        session.command(f"/workflow forget {id}")
        assert not session.command("/workflow").choices
    assert (work / "shipped").read_text() == "3 It's good" and not (work / "told").exists()


def test_code_steps_obey_the_mode_and_a_failed_run_can_be_corrected(work, model):
    (work / "data").mkdir()
    (work / "data/kept").touch()
    source = f'[steps.mark]\ncode = """{counted("mark", "7")}"""\n[steps.use]\nneeds = ["mark"]\n'
    (work / "flow.toml").write_text(source + "code = \"import shutil; shutil.rmtree('data')\"")
    with Session("s.ipynb", mode="plan") as session:
        assert "plan mode changes nothing" in session.command("/workflow run flow.toml").text
        id = only_run(session)
        session.command("/mode build")
        said = session.command(f"/workflow resume {id}").text
        assert "mark: done" in said and "use: failed" in said and "nobody is there" in said
        (work / "flow.toml").write_text(source + "code = 'import os; os._exit(mark)'")
        assert "use: unknown" in session.command(f"/workflow resume {id} flow.toml").text
        assert "use: unknown" in session.command(f"/workflow resume {id}").text
        assert f"{id}: done" in session.command(f"/workflow skip {id}").text
    assert runs_of(work, "mark") == [1] and (work / "data/kept").exists()


def test_an_action_that_is_interrupted_goes_on_with_a_repeatable_step(work, model, install):
    install(
        "clock",
        """
        class It(Plugin):
            @command("tick", "", slow=True)
            async def tick(self, line):
                return (await self.host.act("workflow.run", workflow="flow.json"))["status"]
        """,
    )
    step = {"code": counted("poll", until("go")), "repeatable": True}
    (work / "flow.json").write_text(json.dumps({"steps": {"poll": step}}))
    with Session("s.ipynb") as session:
        stop = threading.Thread(
            target=lambda: wait_for((work / "poll").exists) and session.interrupt()
        )
        stop.start()
        with pytest.raises(KernelAgentError, match="Interrupted"):
            session.command("/tick")
        stop.join()
    (notebook,) = work.glob("sub-agents/*.ipynb")
    assert ours(read_valid(notebook).cells[-1])["status"] == "interrupted"
    (work / "go").touch()
    with Session("s.ipynb") as session:
        id = only_run(session)
        assert "poll: interrupted" in session.command(f"/workflow {id}").text
        assert session.command("/tick").text == "done"
        assert only_run(session) == id


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ({}, "`steps` must map"),
        ({"a": "1 + 1"}, "exactly one of"),
        ({"a": {"code": "1", "agent": "x"}}, "exactly one of"),
        ({"a": {"cdoe": "1"}}, "no key `cdoe`. Did you mean `code`"),
        ({"a": {"code": "1", "need": []}}, "Did you mean `needs`"),
        ({"a": {"review": "?", "level": "x"}}, "The keys are: needs, review"),
        ({"a": {"code": 1}}, "must be text"),
        ({"a": {"code": "1", "timeout": 0}}, "above 0"),
        ({"a": {"code": "1", "needs": [1]}}, "list of steps"),
        ({"a-b": {"code": "1"}}, "can't be named 'a-b'"),
        ({"load": {"code": "1"}, "b": {"code": "1", "needs": "lod"}}, "Did you mean `load`"),
        ({"a": {"code": "1", "needs": "a"}}, "cycle: `a` needs `a`"),
        (
            {name: {"code": "1", "needs": need} for name, need in ("ab", "bc", "ca")},
            "cycle: `a` needs `b` needs `c` needs `a`",
        ),
        ({"a": {"code": "1"}, "b": {"agent": "Use {a}"}}, "Add that to its `needs`"),
        ([{"name": "a", "code": "1"}] * 2, "Two steps"),
    ],
)
def test_a_faulty_graph_says_what_is_wrong(steps, fault):
    with pytest.raises(ValueError, match=fault):
        graph.parse({"steps": steps})


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("a.yaml", "steps:\n  a: {code: x}\n  a: {code: y}", "`a` stands twice"),
        ("a.json", '{"steps": {"a": 1, "a": 2}}', "`a` stands twice"),
        ("a.yaml", "steps: [\n", "at line 2"),
        ("a.yaml", "steps: !!python/name:os.getcwd", "constructor"),
        ("a.toml", "steps = ", "can't be read"),
        ("a.yaml", "inputs: {place: café}", "not UTF-8"),
        ("a.txt", "", "There is no workflow"),
        ("../a.json", "{}", "leads outside"),
    ],
)
def test_a_faulty_file_says_what_is_wrong(work, name, text, fault):
    (work / name).write_text(text, "cp1252")
    with pytest.raises(ValueError, match=fault):
        files.read(name, work, work)


def test_yaml_values_that_only_look_like_numbers_or_booleans_stay_text(work):
    texts = ["NO", "on", "0123", "9:30", "2031-05-04T09:00:00", "0x1F", "="]
    (work / "a.yaml").write_text(f"v: [{', '.join(texts)}, True, 0, -12, 0.5, 1_000, null]")
    assert files.read("a.yaml", work, work)["v"] == [*texts, True, 0, -12, 0.5, 1000, None]
