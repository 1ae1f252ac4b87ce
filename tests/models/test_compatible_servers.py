"""Servers that bend a format, or refuse part of a request."""

import json
import re

import pytest

from kernel_agent.errors import ModelError
from kernel_agent.events import Notice, ReasoningDelta, Retrying, TextDelta
from kernel_agent.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from kernel_agent.models.event_stream import EventStream
from tests.models.conversation import PICTURE, codes, converse, delta, events, every_api, plain
from tests.scripted import fail, raw, run, say

A, B = '{"code": "a"}', '{"code": "b"}'
STOP = delta("stop")
FOREIGN_CALL = [
    AssistantMessage(calls=(ToolCall("toolu_01", "run_python", A),)),
    ToolResult("toolu_01", "done"),
]


def piece(arguments, name="run_python", **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def by_letter(text):
    return events(*(delta(content=letter) for letter in text), STOP)


PARALLEL_CALLS = {
    "ollama: all at index 0": [piece(A, index=0, id="x"), piece(B, index=0, id="y")],
    "gemini: no index, empty ids": [piece(A, id=""), piece(B, id="")],
    "one id for all": [piece(A, index=0, id="x"), piece(B, index=1, id="x")],
    "arguments as objects": [piece({"code": "a"}, index=0), piece({"code": "b"}, index=1)],
    "interleaved": [
        *(piece(text[:5], index=i, id=f"c{i}") for i, text in enumerate((A, B))),
        *(piece(text[5:], None, index=i) for i, text in enumerate((A, B))),
    ],
    "no index, in pieces": [piece("", id="x"), piece(A, None), piece("", id="y"), piece(B, None)],
    "a new id on every piece": [
        piece(A[:5], index=0, id="1"),
        piece(A[5:], index=0, id="2"),
        piece(B, index=1, id="3"),
    ],
    "repeated at the end": [piece(A, index=0, id="x"), piece(B, index=1, id="y")] * 2,
    "a placeholder first": [piece("{}", index=0, id="x"), piece(A, index=0), piece(B, index=1)],
}


@pytest.mark.parametrize("pieces", PARALLEL_CALLS.values(), ids=PARALLEL_CALLS)
def test_parallel_calls_are_told_apart_and_get_unique_ids(pieces):
    with converse(*[events(*pieces, STOP)] * 2) as talk:
        replies = [talk.step(), talk.step()]
    calls = [call for reply in replies for call in reply.message.calls]
    assert [codes(reply) for reply in replies] == [["a", "b"]] * 2
    assert len({call.id for call in calls}) == 4
    assert {call.name for call in calls} == {"run_python"}


def test_a_cut_after_an_early_finish_reason_is_still_retried():
    early = events(piece(A, index=0), STOP, piece(B[:5], index=1))
    with converse(early, run("a", "b")) as talk:
        assert codes(talk.step()) == ["a", "b"]


def test_input_that_comes_both_whole_and_streamed_counts_once():
    block = {"type": "tool_use", "id": "x", "name": "run_python", "input": {"code": "a"}}
    stream = events(
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": A}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    )
    with converse(stream, api="anthropic_messages") as talk:
        assert codes(talk.step()) == ["a"]


def test_a_stream_left_open_after_its_end_does_not_hold_up_the_reply():
    stream = events(delta(content="Hi"), STOP, "[DONE]")
    with converse(raw(stream.body, headers={"Content-Length": 9999}), timeout=3600) as talk:
        assert talk.step().message.text == "Hi"


def test_an_unknown_vision_model_is_not_taken_for_a_refusal_of_images():
    with converse(fail(404, "model 'llama-vision' not found")) as talk:
        talk.history = [UserMessage("Look", (PICTURE,))]
        with pytest.raises(ModelError, match="does not know the model"):
            talk.step()
    assert not talk.seen(Notice)


def test_gemini_gets_its_thought_signature_back():
    signed = {"google": {"thought_signature": "opaque"}}
    with converse(events(piece(A, extra_content=signed), piece(B), STOP), say("ok")) as talk:
        talk.step()
        talk.step()
    calls = talk.sent.messages[2]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [signed, None]


@pytest.mark.parametrize(
    ("came_in", "setting", "expected"),
    [
        ("reasoning_content", None, {"reasoning_content": "Hmm"}),
        ("reasoning", None, {"reasoning": "Hmm"}),
        ("reasoning", "thinking", {"thinking": "Hmm"}),
        ("reasoning_content", "", {}),
    ],
)
def test_reasoning_goes_back_with_calls_in_the_right_field(came_in, setting, expected):
    stream = events(delta(**{came_in: "Hmm"}), piece(A), STOP)
    with converse(stream, say("ok"), reasoning_field=setting) as talk:
        talk.step()
        talk.step()
    assert {
        key: value for key, value in talk.sent.messages[2].items() if value == "Hmm"
    } == expected


def test_openrouter_gets_its_reasoning_details_back_whole():
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "z"},
    )
    details = [text | {"text": "Hm"}, text | {"text": "m."}, text | {"signature": "s"}, sealed]
    stream = events(*(delta(reasoning_details=[detail]) for detail in details), piece(A), STOP)
    with converse(stream, say("ok")) as talk:
        talk.step()
        talk.step()
    whole = text | {"text": "Hmm.", "signature": "s"}
    assert talk.sent.messages[2]["reasoning_details"] == [whole, sealed]


@pytest.mark.parametrize(
    "tagged",
    [
        '<tool_call>\n{"name": "run_python", "arguments": {"code": "CODE"}}\n</tool_call>\n',
        "<tool_call>\n<function=run_python>\n<parameter=code>\nCODE\n</parameter>\n</function>\n"
        "</tool_call>",
    ],
)
def test_calls_and_reasoning_left_in_the_text_are_recovered(tagged):
    calls = tagged.replace("CODE", "a < 1") + tagged.replace("CODE", "b")
    with converse(by_letter(f"<think>Hmm</think>\n\nIs 1 <2?{calls}")) as talk:
        reply = talk.step()
    assert codes(reply) == ["a < 1", "b"]
    assert reply.message.text == talk.streamed(TextDelta) == "Is 1 <2?"
    assert reply.message.reasoning == talk.streamed(ReasoningDelta) == "Hmm"


@pytest.mark.parametrize(
    "text",
    [
        f"Qwen writes `<tool_call>{A}</tool_call>`.",
        f"For example:\n```\n<tool_call>{A}</tool_call>\n```",
        "The <tool_call> tag, and <think>, and <tool",
        "```python\nprint(1)\n```",
    ],
)
def test_quoted_tags_and_code_stay_text(text):
    with converse(by_letter(text)) as talk:
        assert (message := talk.step().message).text == text
    assert not message.calls


WHOLE = {
    "chat_completions": {
        "choices": [
            {"message": {"content": "Hi", **piece(A)["choices"][0]["delta"]}, "finish_reason": None}
        ]
    },
    "anthropic_messages": {
        "type": "message",
        "content": [
            {"type": "text", "text": "Hi"},
            {"type": "tool_use", "id": "x", "name": "run_python", "input": {"code": "a"}},
        ],
    },
    "responses": {
        "error": None,
        "output": [
            {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]},
            {"type": "function_call", "name": "run_python", "arguments": A},
        ],
    },
}


@every_api
def test_a_server_that_does_not_stream_or_count_tokens_works(api):
    with converse(raw(json.dumps(WHOLE[api], indent=2)), api=api) as talk:
        reply = talk.step()
    assert (talk.streamed(TextDelta), codes(reply)) == ("Hi", ["a"])
    assert reply.usage.input_tokens > 0 and reply.usage.output_tokens > 0


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n", "\r\r", "\n"])
def test_events_survive_any_line_ends_and_any_split(end):
    lines = ['\ufeffdata:{"a": "é\u2028🐧"}', ": alive", f'data: {{"b":{end[:1]}data: 2}}']
    body, stream = end.join(lines).encode(), EventStream()
    found = [event for byte in body for event in stream.feed(bytes([byte]))]
    assert [*found, *stream.end()] == [{"a": "é\u2028🐧"}, {"b": 2}]


def test_halves_of_a_character_are_joined_before_anyone_prints_them():
    with converse(by_letter("a\ud83d\udc27 \udc00")) as talk:
        assert talk.step().message.text == talk.streamed(TextDelta) == "a🐧 \ufffd"


def test_usage_counts_deepseek_s_cache_and_gemini_s_reasoning():
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 17}
    usage |= {"prompt_cache_hit_tokens": 8, "prompt_tokens_details": None}
    with converse(events(delta(content="Hi"), {"choices": [], "usage": usage}, "[DONE]")) as talk:
        assert talk.step().usage == Usage(10, 7, 8)


def roles(request):
    return " ".join(message["role"] for message in request.messages)


ADAPTATIONS = {
    "Unrecognized request argument supplied: stream_options": (
        {},
        lambda sent: "stream_options" not in sent.body,
    ),
    "Unsupported parameter: 'max_tokens' is not supported with this model.": (
        {"max_output_tokens": 99},
        lambda sent: sent.body.get("max_completion_tokens") == 99 and "max_tokens" not in sent.body,
    ),
    "Tool call id was toolu_01 but must be a-z, A-Z, 0-9, with a length of 9.": (
        {},
        lambda sent: re.fullmatch("[a-z0-9]{9}", sent.messages[3]["tool_call_id"]),
    ),
    "Unexpected role 'user' after role 'tool'": ({}, lambda sent: "tool user" not in roles(sent)),
    "Function call is missing a thought_signature in functionCall parts.": (
        {},
        lambda sent: b"skip_thought_signature_validator" in sent.raw,
    ),
    "The `reasoning_content` in the thinking mode must be passed back to the API.": (
        {},
        lambda sent: "reasoning_content" in sent.messages[2],
    ),
    "property 'reasoning_content' is unsupported": (
        {"reasoning_field": "reasoning_content"},
        lambda sent: b"reasoning_content" not in sent.raw,
    ),
    "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens": (
        {"api": "anthropic_messages"},
        lambda sent: sent.body["max_tokens"] <= 8192,
    ),
    "adaptive thinking is not supported on this model": (
        {"api": "anthropic_messages", "params": {"reasoning_effort": "medium"}},
        lambda sent: sent.body["thinking"] == {"type": "enabled", "budget_tokens": 8192},
    ),
    "system.0.cache_control: Extra inputs are not permitted": (
        {"api": "anthropic_messages"},
        lambda sent: b"cache_control" not in sent.raw,
    ),
    "Encrypted content is not supported with this model.": (
        {"api": "responses"},
        lambda sent: "include" not in sent.body,
    ),
    "Your organization must be verified to generate reasoning summaries.": (
        {"api": "responses", "params": {"reasoning_effort": "low"}},
        lambda sent: sent.body["reasoning"] == {"effort": "low"},
    ),
}


@pytest.mark.parametrize("refusal", ADAPTATIONS)
def test_a_refused_detail_is_changed_once_and_remembered(refusal):
    settings, accepts = ADAPTATIONS[refusal]
    with converse(**settings, retries=0) as talk:
        talk.server.on("turn", lambda sent: say("ok") if accepts(sent) else fail(400, refusal))
        talk.history += [*FOREIGN_CALL, UserMessage("And?")]
        talk.step()
        talk.step()
    assert len(talk.server.requests) == 3 and "tools" in talk.sent.body


@every_api
@pytest.mark.parametrize(
    "refusal",
    [
        fail(400, "Invalid content type. image_url is only supported by certain models."),
        fail(404, "No endpoints found that support image input"),
        fail(500, "image input is not supported - hint: you may need to provide the mmproj"),
        fail(400, "At most 0 image(s) may be provided in one request."),
        plain({"detail": [{"loc": ["messages", 1, "content"], "msg": "must be a string"}]}, 422),
    ],
)
def test_refused_images_become_notes(api, refusal):
    with converse(api=api) as talk:
        talk.server.on("turn", lambda sent: refusal if sent.images else say("ok"))
        talk.history += [FOREIGN_CALL[0], ToolResult("toolu_01", "A plot", (PICTURE,))]
        talk.step()
        talk.history.append(UserMessage("Look", (PICTURE,)))
        talk.step()
    assert [request.images for request in talk.server.requests] == [1, 0, 0]
    assert talk.sent.text.count("image is left out") == 2
    assert len(talk.seen(Notice)) == 1 and not talk.seen(Retrying)


def test_a_change_that_did_not_help_is_forgotten():
    with converse(*[fail(400, "Your image of us is wrong.")] * 2, say("ok")) as talk:
        talk.history = [UserMessage("Look", (PICTURE,))]
        with pytest.raises(ModelError, match="refused the request"):
            talk.step()
        talk.step()
    assert talk.sent.images == 1


@pytest.mark.parametrize(
    "refusal",
    [
        fail(400, "registry.ollama.ai/library/gemma3:4b does not support tools"),
        fail(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        fail(404, "No endpoints found that support tool use."),
        fail(500, "tools param requires --jinja flag"),
        fail(400, "Function calling is not enabled for models/gemma-3"),
    ],
)
def test_refused_tools_switch_to_the_text_protocol(refusal):
    with converse(refusal, say("```python\n1 + 1\n```"), say("2")) as talk:
        assert codes(talk.step()) == ["1 + 1"]
        assert talk.step().message.text == "2"
    assert ["tools" in request.body for request in talk.server.requests] == [True, False, False]
    assert roles(talk.sent) == "system user assistant user"
    assert len(talk.seen(Notice)) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        "Unsupported parameter: 'temperature' is not supported with this model.",
        "Function tools with reasoning_effort are not supported in /v1/chat/completions.",
        "unexpected `tool_use_id` found in `tool_result` blocks",
    ],
)
def test_other_refusals_do_not_cost_the_model_its_tool(refusal):
    with converse(fail(400, refusal), run("a")) as talk:
        with pytest.raises(ModelError, match="refused the request"):
            talk.step()
        talk.step()
    assert "tools" in talk.sent.body


@every_api
def test_tools_and_images_can_be_turned_off_beforehand(api):
    with converse(say("```python\na\n```"), api=api, tools=False, images=False) as talk:
        talk.history = [UserMessage("Look", (PICTURE,))]
        assert codes(talk.step()) == ["a"]
    assert "tools" not in talk.sent.body and not talk.sent.images and not talk.seen(Notice)
