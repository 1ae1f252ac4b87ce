"""What holds in every wire format."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import pytest

from kernel_agent.errors import ConfigError, ModelError
from kernel_agent.events import ReasoningDelta, TextDelta
from kernel_agent.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from tests.models.conversation import APIS, PICTURE, codes, converse, events, every_api
from tests.scripted import call, fail, run, say, stall
from tests.scripted.streams import signature

MARKER = b',"cache_control":{"type":"ephemeral"}'


def from_disk(message):
    """The message as a resumed session has it: a new object, with its keys in another order."""
    if not isinstance(message, AssistantMessage):
        return replace(message)
    native = json.loads(json.dumps(message.native), object_pairs_hook=lambda p: dict(p[::-1]))
    return replace(message, native=native)


@every_api
def test_text_reasoning_parallel_calls_and_usage_arrive(api):
    usage = Usage(100, 20, cached_tokens=60, cache_write_tokens=30, reasoning_tokens=5)
    step = run("1 + 1", "print('é🐧')", text="Two cells 🐧", reasoning="Hmm.", usage=usage)
    with converse(step, api=api, server={"chunk_size": 3}) as talk:
        reply = talk.step()
    assert reply.message.text == talk.streamed(TextDelta) == "Two cells 🐧"
    assert reply.message.reasoning == talk.streamed(ReasoningDelta) == "Hmm."
    assert codes(reply) == ["1 + 1", "print('é🐧')"]
    assert (reply.usage, reply.finish) == (usage, "stop")


@every_api
def test_each_request_extends_the_last_on_one_connection_and_after_a_resume(api):
    steps = [run("a", "b", text="So.", reasoning="Hmm."), run("c"), say("Done", "Yes."), say("Bye")]
    with converse(*steps, api=api) as talk:
        talk.step()
        talk.history[-2] = replace(talk.history[-2], images=(PICTURE,))
        talk.step()
        talk.history.append(UserMessage("Also this", (PICTURE,)))
        talk.step()
        talk.step()
    bodies = [request.raw.replace(MARKER, b"") for request in talk.server.requests]
    for earlier, later in pairwise(bodies):
        assert later.startswith(earlier.rstrip(b"]}"))
    assert (talk.sent.images, talk.server.connections) == (2, 1)
    with converse(say("Bye"), api=api) as resumed:
        resumed.history = [from_disk(message) for message in talk.history[:-2]]
        resumed.step()
    assert resumed.sent.raw == talk.sent.raw


@every_api
def test_reasoning_goes_back_only_to_the_model_that_wrote_it(api):
    with converse(run("1", reasoning="My plan"), say("ok"), api=api, api_key="sk-secret") as talk:
        native = json.dumps(talk.step().message.native)
        talk.step()
    assert b"My plan" in talk.sent.raw
    assert api == "chat_completions" or signature("My plan").encode() in talk.sent.raw
    assert "sk-secret" not in native and "127.0.0.1" not in native
    others = [{"api": other} for other in APIS if other != api]
    for settings in [*others, {"api": api, "model": "other"}, {"api": api, "provider": "other"}]:
        with converse(say("ok"), **settings) as switched:
            switched.history = talk.history[:]
            switched.step()
        assert b"My plan" not in switched.sent.raw and b"signed-" not in switched.sent.raw


@pytest.mark.parametrize("api", APIS[1:])
def test_a_refused_signature_is_dropped_but_later_ones_are_sent(api):
    refusal = fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    steps = [run("1", reasoning="Old"), refusal, run("2", reasoning="New"), say("ok")]
    with converse(*steps, api=api) as talk:
        for _ in range(3):
            talk.step()
    assert b"Old" not in talk.sent.raw and b"New" in talk.sent.raw


@every_api
@pytest.mark.parametrize("junk", [None, 3, "x", [1, {"text": "a"}, {"reasoning": 2}], {"a": []}])
def test_damaged_metadata_loses_no_text_or_call(api, junk):
    with converse(run("x = 41", text="Prose", reasoning="Hmm"), say("ok"), api=api) as talk:
        message = talk.step().message
        native = {**message.native, **dict.fromkeys(("layout", "calls", "details", "field"), junk)}
        talk.history[1] = replace(message, native=native)
        talk.step()
    assert "Prose" in talk.sent.text and "x = 41" in talk.sent.text


@every_api
def test_a_call_cut_off_by_the_output_limit_is_left_out(api):
    with converse(run("a", "b", reasoning="Hmm", finish="length"), say("ok"), api=api) as talk:
        reply = talk.step()
        talk.step()
    assert (codes(reply), reply.finish) == (["a"], "length")
    assert b"Hmm" in talk.sent.raw


@every_api
def test_a_refusal_runs_nothing(api):
    with converse(run("a", text="No.", finish="refusal"), api=api) as talk:
        reply = talk.step()
    assert (reply.message.text, reply.message.calls, reply.finish) == ("No.", (), "refusal")


@every_api
def test_a_broken_call_is_passed_on_as_written(api):
    with converse(call("shell", '{"code": "1'), say("Sorry"), api=api) as talk:
        (broken,) = talk.step().message.calls
        talk.step()
    assert (broken.name, broken.arguments) == ("shell", '{"code": "1')
    assert b"invalid_arguments" in talk.sent.raw


@every_api
def test_purposes_are_named_and_all_but_title_offer_the_tool(api):
    with converse(api=api, params={"tool_choice": "auto"}) as talk:
        for purpose in ("turn", "judge", "summary", "title"):
            talk.server.on(purpose, say("ok"))
            talk.step(purpose)
            assert talk.sent.headers["X-Kernel-Agent-Purpose"] == purpose
            offered = {"tools", "tool_choice"} & talk.sent.body.keys()
            assert len(offered) == (0 if purpose == "title" else 2)


@every_api
def test_cancelling_hangs_up_and_spares_a_request_beside_it(api):
    async def scenario(talk):
        slow = asyncio.create_task(talk.start())
        while not talk.seen(TextDelta):
            await asyncio.sleep(0.001)
        assert (await talk.start("title")).message.text == "Scripted title"
        slow.cancel()
        with pytest.raises(asyncio.CancelledError):
            await slow

    with converse(stall(), say("Again"), api=api) as talk:
        talk.runner.run(scenario(talk))
        assert talk.server.abandoned.wait(90)
        assert talk.step().message.text == "Again"


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("chat_completions", {"reasoning_effort": "high", "max_tokens": 9000}),
        (
            "responses",
            {"reasoning": {"effort": "high", "summary": "auto"}, "max_output_tokens": 9000},
        ),
        ("anthropic_messages", {"output_config": {"effort": "high"}, "max_tokens": 9000}),
    ],
)
def test_params_pass_through_in_each_format_s_spelling(api, expected):
    params = {"reasoning_effort": "high", "temperature": 1, "max_tokens": 9000}
    with converse(say("ok"), api=api, params=params) as talk:
        talk.step()
    assert talk.sent.body | expected | {"temperature": 1} == talk.sent.body
    assert ("reasoning_effort" in talk.sent.body) == (api == "chat_completions")


def test_params_cannot_replace_the_conversation():
    with pytest.raises(ConfigError, match="`messages`"), converse(params={"messages": []}):
        pass


def test_anthropic_marks_the_system_prompt_and_the_last_two_user_turns():
    with converse(run("a"), run("b", "c"), say("ok"), api="anthropic_messages") as talk:
        for _ in range(3):
            talk.step()
    body = talk.sent.body
    marked = [["cache_control" in block for block in m["content"]] for m in body["messages"]]
    assert marked == [[False], [False], [True], [False, False], [False, True]]
    assert body["system"][0]["cache_control"] == {"type": "ephemeral"}


def test_anthropic_thinking_keeps_its_place_among_text_and_calls():
    blocks = [
        {"type": "thinking", "thinking": "One", "signature": "s1"},
        {"type": "text", "text": "First."},
        {"type": "tool_use", "id": "a", "name": "run_python", "input": {"code": "1"}},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": " Second."},
    ]
    starts = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(blocks)
    ]
    stream = events({"type": "message_start", "message": {}}, *starts, {"type": "message_stop"})
    with converse(stream, say("ok"), api="anthropic_messages") as talk:
        talk.step()
        talk.step()
    assert talk.sent.body["messages"][1]["content"] == blocks


def test_responses_keeps_phases_and_drops_reasoning_that_the_server_would_have_to_recall():
    def message(text, phase):
        return {"type": "message", "phase": phase, "content": [{"text": text}]}

    output = [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        message("Looking.", "commentary"),
        message("42", "final_answer"),
        {"type": "reasoning", "id": "rs_2", "summary": [], "encrypted_content": "leads nowhere"},
    ]
    stream = events({"type": "response.completed", "response": {"output": output}})
    with converse(stream, say("ok"), api="responses") as talk:
        assert talk.step().message.text == "Looking.\n\n42"
        talk.step()
    phases = [item.get("phase") for item in talk.sent.body["input"]]
    assert phases == [None, "commentary", "final_answer", None]
    assert talk.sent.body["store"] is False


@every_api
def test_the_scripted_server_refuses_unpaired_calls_as_providers_do(api):
    asking = AssistantMessage(calls=(ToolCall("a", "run_python", "{}"),))
    with converse(api=api) as talk:
        talk.history += [asking, UserMessage("Never mind"), ToolResult("a", "late")]
        with pytest.raises(ModelError, match="call a has no result"):
            talk.step()
        talk.history[1:] = [ToolResult("b", "stray")]
        with pytest.raises(ModelError, match="follows no call"):
            talk.step()


def test_httpx_is_imported_only_when_the_model_is_prepared():
    script = """
import asyncio, sys
from kernel_agent.config.models import Endpoint
from kernel_agent.models import open_model
model = open_model(Endpoint(provider="custom", model="m", base_url="http://127.0.0.1/v1"))
assert "httpx" not in sys.modules
asyncio.run(model.prepare(print))
assert "httpx" in sys.modules and "click" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
