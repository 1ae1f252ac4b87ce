import asyncio
import json
import threading
from itertools import pairwise

import pytest

from kernel_agent import AsyncSession, KernelAgentError, Session
from tests.scripted import call, cut, fail, run, say, stall
from tests.support import cells, ours, read_valid, wait_for

APIS = ["chat_completions", "anthropic_messages", "responses"]


def test_a_turn_runs_cells_in_one_kernel_and_answers(session, model):
    model.script(run("x = 6", text="First a variable."), run("x * 7"), say("It is *42*."))
    result = session.ask("Six sevens?")

    assert (result.output, result.exit_reason, result.steps) == ("It is *42*.", "answered", 3)
    assert result.usage.input_tokens > 0
    assert model.requests[-1].last == "42"
    notebook = read_valid(result.notebook)
    roles = [ours(cell)["role"] for cell in notebook.cells]
    assert roles == ["setup", "notice", "user", "assistant", "call", "call", "assistant"]
    assert notebook.metadata.kernel_agent.format == 1
    assert [cell.source for cell in cells(result.notebook)] == ["x = 6", "x * 7"]
    assert "You" in notebook.cells[2].source
    assert "Agent" in notebook.cells[3].source
    assert len(model.requests[0].raw) <= 6000


def test_a_cell_is_on_disk_before_it_runs(session, model):
    model.script(run("'needle' in open('session.ipynb').read()"), say("Yes."))
    session.ask("Look.")
    assert model.requests[-1].last == "True"


def test_bad_calls_go_back_to_the_model(session, model):
    bad = [
        call("run_python", '{"code": "1 +'),
        call("bash", '{"command": "ls"}'),
        call("run_python", '{"source": "1"}'),
        call("run_python", '{"code": "1", "timeout_s": "soon"}'),
        call("run_python", "[1]"),
    ]
    model.script(*bad, run("print('\ud800 fixed')"), say("Done."))
    assert session.ask("Go.").exit_reason == "answered"

    told = [request.last for request in model.requests[1:]]
    expected = ["not valid JSON", "no tool `bash`", "`code`", "`timeout_s`", "`code`", "fixed"]
    assert [word in text for word, text in zip(expected, told, strict=True)] == [True] * 6
    assert [cell.cell_type for cell in cells(session.path)] == ["raw"] * 5 + ["code"]


def test_a_stream_cut_inside_a_call_runs_nothing(session, model, work):
    append = run("open('count', 'a').write('x')")
    model.script(cut(append), append, say("Done."))
    session.ask("Go.")
    assert (work / "count").read_text() == "x"


def test_submit_ends_the_turn(session, model):
    model.script(run("rt.submit({'rows': {2, 1}})", "later = 1"))
    result = session.ask("Go.")
    assert (result.exit_reason, json.loads(result.output)) == ("submitted", {"rows": [1, 2]})
    assert [ours(cell)["status"] for cell in cells(session.path)] == ["ok", "skipped"]


@pytest.mark.parametrize(
    ("option", "reason"), [({"max_steps": 2}, "max_steps"), ({"max_tokens": 1}, "max_tokens")]
)
def test_a_budget_stops_the_turn_and_says_which(work, model, option, reason):
    model.script(run("1"), run("2"), run("3"))
    with Session(**option) as session:
        result = session.ask("Go.")
    assert (result.exit_reason, result.steps) == (reason, option.get("max_steps", 1))


def test_the_time_budget_cuts_a_cell_short(work, model):
    model.script(run("import time; time.sleep(600)"))
    with Session(max_seconds=3) as session:
        session.run("kept = 1")
        assert session.ask("Go.").exit_reason == "max_time"
        assert session.run("kept").text == "1"


def test_interrupt_keeps_variables_and_answers_every_call(session, model, work):
    slow = "kept = 5; open('started', 'w').close()\nwhile True: pass"
    model.script(run(slow, "never = 1"), run("kept"), say("Five."))
    threading.Thread(
        target=lambda: (wait_for((work / "started").exists), session.interrupt())
    ).start()

    assert session.ask("Go.").exit_reason == "interrupted"
    assert session.ask("Again.").output == "Five."
    assert model.requests[-1].last == "5"
    stored = [(cell.cell_type, ours(cell)["status"]) for cell in cells(session.path)]
    assert stored == [("raw", "interrupted"), ("raw", "skipped"), ("code", "ok")]


def test_a_stalled_model_is_asked_again(work, model, configure):
    configure("[models.scripted]\ntimeout = 5")
    model.script(stall(), say("At last."))
    with Session() as session:
        assert session.ask("Go.").output == "At last."


def test_a_failed_turn_keeps_its_prompt_and_the_session(session, model):
    model.script(fail(400, "No."), say("Better."))
    with pytest.raises(KernelAgentError):
        session.ask("First.")
    assert session.ask("Second.").output == "Better."
    assert "First.\n\nSecond." in model.requests[-1].last


def test_steering_reaches_the_next_step(session, model):
    model.script(lambda _: session.steer("Use metres.") or say("In feet: 3."), say("In metres: 1."))
    assert session.ask("How long?").output == "In metres: 1."
    assert model.requests[-1].last == "Use metres."


def test_a_persons_own_cell_is_theirs(session, model):
    assert session.run("mine = [1, 2]\nmine").text == "[1, 2]"
    model.script(say("Seen."))
    session.ask("See it?")
    assert '<cell id="' in model.requests[0].last
    assert [cell.source for cell in cells(session.path, None)] == ["mine = [1, 2]\nmine"]


def test_events_stream_in_order_and_the_blocking_session_works_inside_a_loop(work, model):
    model.script(run("print(1)", reasoning="Hm."), say("One."), say("Two."), stall())

    async def main():
        async with AsyncSession("a.ipynb") as session:
            events = [event async for event in session.stream("Go.")]
        with Session("a.ipynb") as blocking:
            assert list(blocking.stream("More."))[-1].result.output == "Two."
            for event in blocking.stream("Stall."):
                if event.type == "turn_started":
                    wait_for(model.stalled.is_set)
                    break
            assert blocking.run("1").status == "ok"
        return events

    events = asyncio.run(main())
    assert list(dict.fromkeys(event.type for event in events)) == [
        "turn_started",
        "reasoning_delta",
        "reply_finished",
        "cell_started",
        "cell_output",
        "cell_finished",
        "text_delta",
        "turn_finished",
    ]
    assert json.loads(json.dumps(events[-1].to_dict()))["result"]["output"] == "One."


def _without_marker(raw):
    """The request up to its closing brackets. Anthropic's cache marker moves, by design."""
    return raw.replace(b',"cache_control":{"type":"ephemeral"}', b"").rstrip(b"]}")


@pytest.mark.parametrize("api", APIS)
def test_the_prefix_stays_the_same_across_steps_and_a_resume(work, model, api):
    picture = "from PIL import Image; h = display(Image.new('RGB', (9, 9)), display_id=True)"
    model.script(
        run("print('é\\r\\n')", "1/0", text="Two at once.", reasoning="Think.", timeout_s=30),
        run(picture),
        run("h.update(Image.new('RGB', (5, 5), 'red')); print('x' * 50_000)"),
        call("run_python", "{broken"),
        say("Done.", reasoning="So."),
        say("Again."),
    )
    with Session("s.ipynb", api=api) as session:
        session.ask("Go.")
    with Session("s.ipynb", api=api) as session:
        session.ask("More.")

    bodies = [_without_marker(request.raw) for request in model.requests]
    assert [after.startswith(before) for before, after in pairwise(bodies)] == [True] * 5
    assert "new kernel" in model.requests[-1].last
    assert "edited" not in model.requests[-1].text


def test_a_session_can_change_provider_between_turns(work, model):
    for api in APIS:
        model.script(run("1", reasoning=f"Thinking in {api}."), say(api, reasoning="Done."))
        with Session("s.ipynb", api=api) as session:
            assert session.ask("Go.").output == api
    assert all(api in model.requests[-1].text for api in APIS[:2])
