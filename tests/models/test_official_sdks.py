"""The providers' own SDKs as the reference, both for the scripted server and for our requests."""

import json
import re
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

from kernel_agent.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from tests.models.conversation import PICTURE, converse, every_api
from tests.scripted import ScriptedModel, run, say

PARAMS = {
    "chat_completions": CompletionCreateParamsStreaming,
    "anthropic_messages": MessageCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}
HELLO = [{"role": "user", "content": "Hello"}]
ARGUMENTS = [{"code": "a"}, {"code": "b"}]


@pytest.fixture
def server():
    step = run("a", "b", text="Two cells.", reasoning="Hmm.", usage=Usage(100, 20, 60, 30, 5))
    with ScriptedModel(step, chunk_size=3, key="k") as scripted:
        yield scripted


def test_openai_reads_the_scripted_chat_stream(server):
    with (
        openai.OpenAI(base_url=server.url, api_key="k") as client,
        client.chat.completions.stream(model="m", messages=HELLO) as stream,
    ):
        for event in stream:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        completion = stream.get_final_completion()
    message, usage = completion.choices[0].message, completion.usage
    assert (message.content, message.reasoning_content) == ("Two cells.", "Hmm.")
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == ARGUMENTS
    assert (usage.total_tokens, usage.prompt_tokens_details.cached_tokens) == (120, 60)


def test_openai_reads_the_scripted_responses_stream(server):
    with (
        openai.OpenAI(base_url=server.url, api_key="k") as client,
        client.responses.stream(model="m", input=HELLO) as stream,
    ):
        deltas = [event for event in stream if event.type == "response.output_text.delta"]
        response = stream.get_final_response()
    reasoning, _, *calls = response.output
    assert deltas[-1].snapshot == response.output_text == "Two cells."
    assert (reasoning.summary[0].text, reasoning.encrypted_content) == ("Hmm.", "signed-4")
    assert [json.loads(call.arguments) for call in calls] == ARGUMENTS
    usage = response.usage
    assert (usage.total_tokens, usage.input_tokens_details.cached_tokens) == (120, 60)


def test_anthropic_reads_the_scripted_messages_stream(server):
    with (
        anthropic.Anthropic(base_url=server.url.removesuffix("/v1"), api_key="k") as client,
        client.messages.stream(model="m", messages=HELLO, max_tokens=99) as stream,
    ):
        message = stream.get_final_message()
    anthropic.types.Message.model_validate(message.to_dict())
    thinking, text, *calls = message.content
    assert (thinking.thinking, thinking.signature, text.text) == ("Hmm.", "signed-4", "Two cells.")
    assert [call.input for call in calls] == ARGUMENTS
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (10, 60, 20)


def fits(value, kind):
    """Stricter than pydantic, which lets unknown keys pass and checks iterables only on use."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        fields = get_type_hints(kind, include_extras=True)
        required = {name for name, hint in fields.items() if get_origin(hint) is Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_keys and all(fits(item, fields[name]) for name, item in value.items())
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict) and all(fits(v, arguments[1]) for v in value.values())
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(value, int | float if kind is float else kind)


def awkward_history():
    calls = (
        ToolCall("functions.run python:0" * 9, "my tool!", '{"code": '),
        ToolCall("b", "", "[1]"),
        ToolCall("c", "run_python", '{"code": "\\ud800", "timeout_s": NaN}'),
    )
    return [
        AssistantMessage("I speak first."),
        UserMessage("A lone \ud800 half"),
        UserMessage("", (PICTURE,)),
        AssistantMessage(" "),
        UserMessage("Again"),
        AssistantMessage("\n", calls),
        ToolResult(calls[0].id, "", (PICTURE,)),
        ToolResult("b", "Failed", (PICTURE,), is_error=True),
        ToolResult("c", " ", is_error=True),
        UserMessage("And now?"),
    ]


@every_api
def test_our_requests_fit_the_sdk_s_parameter_types(api):
    # OpenAI's own Chat Completions has no reasoning to send back.
    step = run("a", "b", text="So.", reasoning="" if api == "chat_completions" else "Hmm.")
    settings = {"params": {"reasoning_effort": "low"}, "max_output_tokens": 5000}
    with converse(step, say("ok"), api=api, **settings) as talk:
        talk.history = awkward_history()
        talk.step()
        talk.step()
    sent = talk.sent
    assert fits(sent.body, PARAMS[api])
    assert sent.images == 3 and "A lone \ufffd half" in sent.text
    assert next(m["role"] for m in sent.messages if m["role"] != "system") == "user"
    assert not re.search(rb'"(text|content|output)":"( |\\n)*"', sent.raw)
    for name in re.findall(r'"(?:name|\w*id)":"([^"]*)"', sent.raw.decode()):
        assert re.fullmatch(r"[\w-]{1,40}", name)
    sent.messages[-1]["misspelt"] = 1
    assert not fits(sent.body, PARAMS[api])
