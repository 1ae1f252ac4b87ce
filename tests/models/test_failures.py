"""Retries, and the line that the user gets when they do not help."""

import logging
import socket
import time
import traceback
from email.utils import formatdate

import httpx
import pytest

from kernel_agent.errors import ConfigError, ContextOverflowError, ModelError
from kernel_agent.events import Retrying
from kernel_agent.models.failures import Failure
from kernel_agent.models.retry import next_delay, requested_delay
from tests.models.conversation import APIS, codes, converse, delta, events, every_api, plain
from tests.scripted import cut, fail, raw, run, say, stall
from tests.support import wait_for

NOW = {"Retry-After": "0"}
KEY = "sk-live-0123456789abcdef"


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("kernel_agent.models.retry._LONGEST_BACKOFF", 0.0)


def error_from(*steps, **settings):
    with converse(*steps, **settings) as talk, pytest.raises(ModelError) as caught:
        talk.step()
    assert str(caught.value).isprintable()
    return caught.value, len(talk.server.all_requests)


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 503, 529])
def test_a_passing_error_is_retried_with_the_same_bytes(status):
    with converse(fail(status, "Busy", {"retry-after-ms": "10"}), say("ok")) as talk:
        assert talk.step().message.text == "ok"
    assert talk.events[0] == Retrying(f"The model server answered {status}: Busy", 1, 0.01)
    assert talk.server.requests[0].raw == talk.sent.raw


@every_api
@pytest.mark.parametrize(
    "broken",
    [
        cut(run("first()", "second()")),
        events({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        raw(""),
        raw('data: {"choices": [\n\n'),
    ],
    ids=["cut in a call", "error event", "empty", "garbled"],
)
def test_a_broken_stream_yields_nothing_and_is_retried(api, broken):
    with converse(broken, run("whole()"), api=api) as talk:
        assert codes(talk.step()) == ["whole()"]
    assert len(talk.seen(Retrying)) == 1


@pytest.mark.parametrize("ending", [[], ["[DONE]"], [delta("error")], [{"choices": [7]}]])
def test_a_stream_that_ends_tidily_inside_a_call_is_retried(ending):
    half = delta(tool_calls=[{"function": {"name": "run_python", "arguments": '{"code": "rm'}}])
    with converse(events(half, *ending), run("whole()")) as talk:
        assert codes(talk.step()) == ["whole()"]


def test_a_stall_names_the_timeout(monkeypatch):
    # Only reading gets the short limit, since a loaded machine can take longer to connect.
    limits = httpx.Timeout.as_dict
    slow = {"connect": 90, "write": 90, "pool": 90}
    monkeypatch.setattr(httpx.Timeout, "as_dict", lambda self: limits(self) | slow)
    with converse(stall(), stall(), timeout=0.3, retries=1) as talk:
        with pytest.raises(
            ModelError, match=r"silent for 0\.3 s on the last of 2 attempts"
        ) as caught:
            talk.step()
        # The client can give up before the server's thread has read the request.
        wait_for(lambda: len(talk.server.all_requests) >= 2)
    assert str(caught.value).isprintable()
    assert len(talk.server.all_requests) == 2


def test_the_wait_follows_the_server_or_else_doubles(monkeypatch):
    monkeypatch.undo()
    assert requested_delay({"retry-after": "7"}, "") == 7
    assert requested_delay({"retry-after": "7", "retry-after-ms": "1500"}, "") == 1.5
    before = time.time()
    due = int(before) + 3600
    delay = requested_delay({"retry-after": formatdate(due, usegmt=True)}, "")
    assert due - time.time() <= delay <= due - before
    assert requested_delay({}, "Please retry in 23.5s.") == 23.5
    assert [requested_delay({"retry-after": v}, "") for v in ("soon", "-1", "nan")] == [None] * 3
    *delays, last = (next_delay(Failure("", 503), attempts, 4) for attempts in range(1, 6))
    assert last is None
    assert all(0.7 * top <= delay <= top for delay, top in zip(delays, (0.5, 1, 2, 4), strict=True))


def test_a_limit_per_minute_is_retried_though_it_is_worded_as_a_quota():
    limit = fail(429, "You exceeded your current quota. Please retry in 1ms.")
    with converse(limit, fail(429, "Too many tokens, please wait.", NOW), say("ok")) as talk:
        assert talk.step().message.text == "ok"


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (plain({"error": {"code": "insufficient_quota", "message": "No."}}, 429), "billing"),
        (fail(400, "Your credit balance is too low to access the API."), "billing"),
        (fail(429, "Slow down", {"Retry-After": "3600"}), "Wait 3600 s"),
        (fail(404, "The model `m` does not exist."), "does not know the model `m`"),
        (fail(404, "model: m"), "does not know the model `m`"),
        (plain([{"error": {"message": "API key not valid."}}], 400), "needs an API key"),
        (fail(403, "Region\n\x1b[2Jblocked"), "denied access"),
        (raw("<!doctype html><p>Sign in", 200, {"Content-Type": "text/html"}), "a web page"),
        (raw("<html><title>Nope</title></html>", 405), "has no such API (405: Nope)"),
        (plain({"status": "fine"}), "not a model's reply"),
        (events({"type": "message_start", "message": {}}), "--api"),
    ],
)
def test_a_lasting_error_names_its_cause_at_once(step, expected):
    error, requests = error_from(step)
    assert expected in str(error)
    assert (type(error), requests) == (ModelError, 1)


def test_a_base_url_without_its_version_gets_a_hint():
    error, _ = error_from(fail(404, "Not Found"), base_url="http://127.0.0.1:{port}")
    assert "ends in /v1" in str(error)


@pytest.mark.parametrize(
    "step",
    [
        fail(400, "This model's maximum context length is 8192 tokens."),
        fail(400, "Your input exceeds the context window of this model."),
        fail(400, "prompt is too long: 213462 tokens > 200000 maximum"),
        fail(400, "The input token count (1196265) exceeds the maximum number of tokens allowed"),
        fail(400, "This model's maximum prompt length is 131072"),
        fail(400, "Please reduce the length of the messages or completion."),
        fail(400, "Input is too long for requested model."),
        fail(500, "the request exceeds the available context size, try increasing it"),
        fail(400, "Too many images in request. Max is 50."),
        fail(400, "At most 4 image(s) may be provided in one request."),
        fail(400, "image exceeds 5 MB maximum"),
        fail(429, "Request too large for m on tokens per min (TPM)"),
        raw("<html><title>413</title></html>", 413),
        events({"error": {"code": "context_length_exceeded", "message": "No."}}),
    ],
)
def test_too_large_a_request_is_an_overflow(step):
    error, requests = error_from(step)
    assert (type(error), requests) == (ContextOverflowError, 1)


def test_a_failed_response_is_an_overflow_if_it_says_so():
    response = {"error": {"code": "context_length_exceeded", "message": "No."}}
    error, _ = error_from(events({"type": "response.failed", "response": response}), api=APIS[2])
    assert isinstance(error, ContextOverflowError)


@every_api
def test_wrong_and_missing_keys_name_the_variable(api):
    settings = {"api": api, "server": {"key": KEY}, "api_key_env": "MY_KEY"}
    assert "needs an API key" in (missing := str(error_from(**settings)[0]))
    assert "refused the API key" in (wrong := str(error_from(api_key="x", **settings)[0]))
    assert "MY_KEY" in missing and "MY_KEY" in wrong
    with converse(say("ok"), api_key=f" {KEY}\n", **settings) as talk:
        assert talk.step().message.text == "ok"


def test_secrets_reach_no_error_event_or_log(caplog):
    caplog.set_level(logging.DEBUG)
    secrets = [KEY, "hunter2", "query-secret", "header-secret", "sk-li*****cdef"]
    echo = fail(500, f"You sent {', '.join(secrets)}", NOW)
    url = "http://me:hunter2@127.0.0.1:{port}/v1?key=query-secret"
    settings = {"base_url": url, "api_key": KEY, "headers": {"X-Team": "Token header-secret"}}
    with converse(echo, echo, retries=1, **settings) as talk, pytest.raises(ModelError) as caught:
        talk.step()
    shown = f"{traceback.format_exception(caught.value)} {talk.events} {caplog.text}"
    assert "You sent ***" in shown and "Hello" not in caplog.text
    assert not [secret for secret in secrets if secret in shown]


def test_an_unreachable_endpoint_is_tried_only_twice():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with converse(base_url=url) as talk, pytest.raises(ModelError) as caught:
            talk.step()
    assert f"{url} cannot be reached (Connection refused)" in str(caught.value)
    assert len(talk.seen(Retrying)) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "127.0.0.1:{port}/v1"},
        {"base_url": "http://me:secret@127.0.0.1:port/v1"},
        {"api_key": "secret\nsecret"},
        {"api_key": "“secret”"},
        {"headers": {"X-A": "secret\r\nX-B: 1"}},
        {"proxy": "ftp://me:secret@127.0.0.1"},
        {"base_url": "https://127.0.0.1:{port}/v1", "ca_bundle": __file__},
    ],
)
def test_a_malformed_setting_is_named_and_not_shown(settings):
    with converse(**settings) as talk, pytest.raises(ConfigError) as caught:
        talk.step()
    assert "secret" not in str(caught.value) and not talk.server.connections
