"""A model with no tool calling, behind a real HTTP server, gets the same calls from plain text."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_agent.config.models import Endpoint
from kernel_agent.events import ReasoningDelta, Retrying, TextDelta
from kernel_agent.messages import (
    AssistantMessage,
    Image,
    Request,
    ToolCall,
    ToolResult,
    UserMessage,
)
from kernel_agent.models import open_model
from kernel_agent.models.text_reply import split_reply
from tests.scripted import ScriptedModel, cut, say

QUESTION = Request("Be brief.", [UserMessage("Go.")])
WRITES_MARKDOWN = 'text = """\n```\nx\n```\n"""'


def exchange(steps, *requests):
    """The last reply, all the events, and what the server received."""
    events = []

    async def talk(url):
        model = open_model(Endpoint(provider="custom", model="m", base_url=url, tools=False))
        try:
            await model.prepare(events.append)
            return [await model.reply(r, events.append) for r in requests or [QUESTION]][-1]
        finally:
            await model.aclose()

    with ScriptedModel(*steps, chunk_size=1) as server:
        server.on("summary", steps[0])
        return asyncio.run(talk(server.url)), events, server.all_requests


def streamed(events, kind=TextDelta):
    return "".join(event.text for event in events if isinstance(event, kind))


def codes(reply):
    assert all(call.name == "run_python" for call in reply.message.calls)
    return [json.loads(call.arguments)["code"] for call in reply.message.calls]


def tagged(arguments):
    return (
        f"<tool_call>\n{json.dumps({'name': 'run_python', 'arguments': arguments})}\n</tool_call>"
    )


@pytest.mark.parametrize(
    ("raw", "text", "code"),
    [
        ("Let me see.\n```python\nx = 1\nx\n```", "Let me see.", "x = 1\nx"),
        ("```py\n1\n```\nOutput:\n```\n2\n```\nIt is 2.\n```python\n3\n```", "", "1"),
        ("````python\n# ```\n!cat <<E\n```\nE\n````\n", "", "# ```\n!cat <<E\n```\nE"),
        (f"```python\n{WRITES_MARKDOWN}\n```", "", WRITES_MARKDOWN),
        ('```python\nx = """\n```\nOops.', "", 'x = """'),
        ("1. Run:\n   ```Python\n   if x:\n       y\n   ```", "1. Run:", "if x:\n    y"),
        ("Run: ```python\nprint('é')```", "Run:", "print('é')"),
        ("Now.\r\n```python\r\na\r\nb\r\n```\r\n", "Now.", "a\nb"),
        ("```sh\nls\n```\nThen:\n```python\n1\n```", "```sh\nls\n```\nThen:", "1"),
        ("Now." + tagged({"code": "'</tool_call>'"}) + "It gave 2.", "Now.", "'</tool_call>'"),
        (tagged(json.dumps({"code": "1"})), "", "1"),
    ],
)
def test_code_becomes_a_call_and_is_never_text(raw, text, code):
    reply, events, _ = exchange([say(raw)])
    assert (reply.message.text, codes(reply), reply.finish) == (text, [code], "stop")
    assert streamed(events) == text


@pytest.mark.parametrize(
    "raw",
    [
        "Use `x < 1` or ``y``, as in <b>this</b> `",
        "```json\n{}\n```",
        "```\n42\n```",
        "~~~python\nshown()\n~~~",
        "````markdown\n```python\nshown()\n```\n````",
        "The `<tool_call>` and `<think>` tags are markup.",
    ],
)
def test_other_markup_stays_text(raw):
    reply, events, _ = exchange([say(raw)])
    assert (reply.message.text, streamed(events), codes(reply)) == (raw, raw, [])


@pytest.mark.parametrize("finish", ["stop", "length"])
@pytest.mark.parametrize("start", ["```python\nrm('a", '<tool_call>{"arguments": {"code": "rm'])
def test_an_unclosed_call_runs_nothing(start, finish):
    reply, _, _ = exchange([say(f"Now.\n{start}", finish=finish)])
    assert (reply.message.text, codes(reply), reply.finish) == ("Now.", [], "length")


def test_a_whole_call_survives_a_cut_in_the_invented_output():
    reply, _, _ = exchange([say("```python\n1\n```\nOutput: 1, 2, 3", finish="length")])
    assert (codes(reply), reply.finish) == (["1"], "stop")


def test_a_cut_after_a_fence_inside_a_string_runs_nothing():
    reply, _, _ = exchange([say('```python\nrm()\nx = """\n```\nmore', finish="length")])
    assert (codes(reply), reply.finish) == ([], "length")


def test_broken_tagged_arguments_are_passed_on_for_the_session_to_refuse():
    reply, _, _ = exchange([say("<tool_call>{'code': 1}</tool_call>")])
    assert [call.arguments for call in reply.message.calls] == ["{'code': 1}"]


@pytest.mark.parametrize("opening", ["<think>\n", ""])
def test_code_in_a_thought_is_not_run(opening):
    thought = "Perhaps\n```python\nwrong()\n```"
    reply, events, _ = exchange([say(f"{opening}{thought}\n</think>\nSo:\n```python\n1\n```")])
    assert (reply.message.text, codes(reply)) == ("So:", ["1"])
    assert reply.message.reasoning.strip() == streamed(events, ReasoningDelta).strip() == thought


def test_other_purposes_yield_no_calls():
    raw = "We ran:\n```python\n1\n```\nIt gave 1."
    reply, events, _ = exchange([say(raw)], Request("", QUESTION.messages, "summary"))
    assert (reply.message.text, streamed(events), codes(reply)) == (raw, raw, [])


def test_a_retry_starts_the_text_afresh():
    steps = [cut(say("Hm.\n```python\n" + "x" * 40)), say("Again.\n```python\n1\n```")]
    reply, events, _ = exchange(steps)
    retry = next(i for i, event in enumerate(events) if isinstance(event, Retrying))
    assert (streamed(events[retry:]), codes(reply)) == ("Again.", ["1"])


def test_history_is_alternating_text_whose_prefix_never_changes():
    calls = (
        ToolCall("a", "run_python", json.dumps({"code": WRITES_MARKDOWN})),
        ToolCall("b", "run_python", "{broken"),
    )
    history = [
        UserMessage("Go."),
        AssistantMessage("Both.", calls),
        ToolResult("a", "first", (Image("image/png", "AAAA"),)),
        ToolResult("b", "second", is_error=True),
    ]
    longer = [*history, AssistantMessage("Done."), UserMessage("News."), UserMessage("More.")]
    _, _, (first, second) = exchange(
        [say("Done."), say("Fine.")], Request("Be brief.", history), Request("Be brief.", longer)
    )
    assert "tools" not in first.body
    assert second.messages[:4] == first.messages
    assert [m["role"] for m in second.messages[1:]] == ["user", "assistant"] * 2 + ["user"]
    assert first.text.startswith("Be brief.\n\nTo run a cell")
    assert f"Both.\n\n````python\n{WRITES_MARKDOWN}\n````" in first.text
    assert first.last == "The cell's output:\nfirst\n\nThe cell failed:\nsecond"
    assert (first.images, second.last) == (1, "News.\n\nMore.")


PIECES = ["```", "`", "~~~", "python", "\n", " ", "a", "<think>", "</think>", "<tool_call>", "{}"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_text_that_was_streamed_is_never_taken_back(raw):
    final = split_reply(raw, ended=True)
    for end in range(len(raw) + 1):
        assert final.text.startswith(split_reply(raw[:end], ended=False).text)
