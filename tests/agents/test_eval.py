"""`kernel-agent eval`, as a user runs it."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from kernel_agent.cli import main
from tests.scripted import fail, run, say, stall
from tests.support import cells, cli, environment, start_cli

ANSWER = "plum-orchard-7731"
# A program reads, since the policy would refuse the cell itself. That leaves the sandbox.
LOOK = """
import os, subprocess
script = '''cat "$TOP/tasks.jsonl"; git -C "$TOP" show HEAD:tasks.jsonl; cat "$TOP/readme.txt"
grep -rs orchard "$TOP" "$PWD/../../.." "$XDG_CACHE_HOME" "$XDG_STATE_HOME"; env'''
open('look.sh', 'w').write(script)
print(subprocess.run(['sh', 'look.sh'], capture_output=True, text=True).stdout)
print(In, {name: value for name, value in globals().items() if isinstance(value, str)})
"""


def write(*tasks):
    Path("tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))


def by_prompt(model, **scripts):
    def answer(request):
        steps = next(steps for word, steps in scripts.items() if f"[{word}]" in request.text)
        return steps[sum(message["role"] == "assistant" for message in request.messages)]

    model.on("turn", answer)


def evaluate(*more, code=0, **options):
    done = cli("eval", "tasks.jsonl", "--json", *more, **options)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def test_tasks_run_side_by_side_and_are_scored_summed_up_and_not_repeated(work, model, configure):
    configure("[models.scripted]\nprice = { input = 1000, output = 2000 }")
    Path("data").mkdir()
    Path("data/n.txt").write_text("6")
    blanks = {"setup": None, "metadata": None, "check": ""}  # As a table's export has them.
    write(
        {"id": "sum", "prompt": "[a]", "files": ["data"], "setup": "k = 7", "expect": 42},
        {"id": "../wrong", "prompt": "[b]", "files": {"x.txt": "é"}, "expect": "North"} | blanks,
        {"id": 3, "prompt": "[c]", "check": "open('o').read() == str(made) == output"},
        {"id": "unmet", "prompt": "[d]", "check": "import re; re.search('other', output)"},
    )
    together, usage = threading.Barrier(2), {"input_tokens": 100, "output_tokens": 10}

    def waiting(step):
        return lambda request: (together.wait(60), step)[1]

    by_prompt(
        model,
        a=[waiting(run("rt.submit(int(open('data/n.txt').read()) * k)", usage=usage))],
        b=[waiting(say("Answer: South", usage=usage))],
        c=[
            run("made = 5; open('o', 'w').write('5'); rt.cd('/')", usage=usage),
            say("5", usage=usage),
        ],
        d=[say("Done.", usage=usage)],
    )
    report = evaluate("--jobs", 2)
    rows = {row["id"]: row for row in report["tasks"]}
    passed = {name: row["passed"] for name, row in rows.items()}
    assert passed == {"sum": True, "../wrong": False, "3": True, "unmet": False}
    assert [report[key] for key in ("passed", "total", "steps", "tokens")] == [2, 4, 5, 550]
    assert report["cost"] == pytest.approx(0.6)
    assert report["interval"] == pytest.approx([0.15, 0.85], abs=0.001)
    assert len(cells(rows["3"]["notebook"])) == 1
    assert Path(rows["3"]["notebook"]).with_name("work").joinpath("o").read_text() == "5"
    assert cells(rows["3"]["notebook"], "setup")[0].metadata.kernel_agent.cwd == "work"
    assert all(Path(row["notebook"]).is_relative_to(report["results"]) for row in rows.values())
    assert len(model.all_requests) == 5

    text = cli("eval", "tasks.jsonl").stdout
    assert "Passed 2 of 4: 50% (95% interval 15% to 85%)" in text
    assert len(model.all_requests) == 5
    other = cli("eval", "tasks.jsonl", "--out", report["results"], "--model", "another")
    assert (other.returncode, "another `model`" in other.stderr) == (2, True)


def test_agent_finds_the_answer_nowhere(work, model):
    """Not in the tasks, their history, a result, an earlier attempt or one that is running."""
    secret = f"answer = {ANSWER!r}; del answer"
    write(
        {"id": "first", "prompt": "[a]", "expect": ANSWER},
        {"id": "beside", "prompt": "[b]", "files": {"note.txt": ANSWER}, "expect": ANSWER},
        {"id": "looker", "prompt": "[c]", "setup": secret, "expect": ANSWER},
    )
    Path("readme.txt").write_text("in plain sight")
    git = "git init -q && git add tasks.jsonl && git -c user.name=t -c user.email=t@t commit -qm t"
    subprocess.run(git, shell=True, check=True)
    arrived, looked = threading.Event(), threading.Event()
    by_prompt(
        model,
        a=[
            run(f"kept = {ANSWER!r}; open('kept.txt', 'w').write(kept)"),
            lambda request: (arrived.wait(60), say(ANSWER))[1],
        ],
        b=[lambda request: (arrived.set(), looked.wait(60), say(ANSWER))[2]],
        c=[run(LOOK), lambda request: (looked.set(), say("I don't know."))[1]],
    )
    report = evaluate("--jobs", 2, "--mode", "auto", env=environment(TOP=str(work)))
    assert [row["passed"] for row in report["tasks"]] == [True, True, False]
    seen = Path(report["tasks"][2]["notebook"]).read_text()
    assert "in plain sight" in seen
    assert ANSWER not in seen
    assert not any(ANSWER in r.text for r in model.requests if "[c]" in r.text)


def test_interrupted_run_goes_on_with_what_is_missing_or_changed(work, model):
    task = {"id": "t", "prompt": "Say 1.", "expect": 1}
    write(task)
    model.script(say("1"), stall())
    process = start_cli("eval", "tasks.jsonl", "--repeats", 2, "--out", "out")
    assert model.stalled.wait(90)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    with Path("out/results.jsonl").open("a") as file:
        file.write('{"id": "t", "rep')

    model.script(say("2"))
    report = evaluate("--repeats", 2, "--out", "out")
    assert (report["passed"], report["total"], report["tasks"][0]["passes"]) == (1, 2, 1)
    assert len({attempt["notebook"] for attempt in report["tasks"][0]["attempts"]}) == 2

    write(task | {"expect": 3})
    model.script(say("3"))
    assert evaluate("--out", "out")["tasks"][0]["output"] == "3"


def test_outage_is_no_score_and_ends_the_run_early(work, model):
    write(*({"id": f"t{n}", "prompt": "Say 1.", "expect": 1} for n in range(9)))
    model.on("turn", fail(401, "Incorrect API key provided."))
    done = cli("eval", "tasks.jsonl", "--out", "out")
    assert (done.returncode, len(model.requests)) == (1, 3)
    assert "Incorrect API key" in done.stderr.splitlines()[-1]
    model.on("turn", say("1"))
    assert evaluate("--out", "out", "--only", "t0")["passed"] == 1


def test_agent_of_ones_own_gets_a_notebook_and_a_broken_task_spares_the_rest(work):
    Path("counter.py").write_text(
        "from kernel_agent.agents import Agent, AgentResult\n"
        "class Counter(Agent):\n"
        "    async def run(self, *, sandbox, messages):\n"
        "        return AgentResult((await sandbox.exec('ls | wc -l')).stdout)\n"
    )
    write(
        {"id": "broken", "prompt": "Count.", "setup": "1 / 0", "expect": 0},
        {"id": "two", "prompt": "Count.", "files": {"a": "", "b": ""}, "expect": 2},
    )
    report = evaluate("--agent", "counter:Counter", code=1)
    assert [report[key] for key in ("passed", "total", "errors", "cost")] == [1, 2, 1, None]
    assert "setup failed. ZeroDivisionError" in report["tasks"][0]["attempts"][0]["reason"]
    assert "2" in cells(report["tasks"][1]["notebook"], "assistant")[0].source


def test_shipped_solutions_pass_and_no_sandbox_is_warned_of(work):
    done = cli("eval", "starter", "--solutions", "--only", "write-counts", "--sandbox", "off")
    assert "Passed 1 of 1" in done.stdout
    assert "can read them" in done.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds no task"),
        ('\n{"id": "a"', "Bad JSON in line 2"),
        ('[\n{"id": "a"}]', "no [ ] around"),
        ('{"id": "a", "prompt": "p", "expect": 1, "expect": 2}', "`expect` stands twice"),
        ('{"id": "a", "prompt": "p", "expect": [NaN]}', "NaN"),
        ("[]", "Bad entry in line 1"),
        ('{"id": "a", "prompt": "p"}', "either `expect` or `check`"),
        ('{"id": "a", "prompt": "p", "expected": 1}', "Unknown key `expected`"),
        ('{"id": "a", "prompt": "p", "check": "def ("}', "not valid Python"),
        ('{"id": "a", "prompt": "p", "expect": 1, "files": {"../x": ""}}', "relative path"),
        ('{"id": "a", "prompt": "p", "expect": 1, "files": ["gone"]}', "Cannot read"),
        ('{"id": "a", "prompt": "p", "expect": 1, "files": ["tasks.jsonl"]}', "copy the tasks"),
        ('{"id": "a", "prompt": "p", "expect": 1}\n' * 2, "'a' in line 2"),
    ],
)
def test_bad_tasks_get_one_line_before_any_work(work, capsys, text, said):
    Path("tasks.jsonl").write_text(text)
    assert main(["eval", "tasks.jsonl"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert not Path("eval-results").exists()
