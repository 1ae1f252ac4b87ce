"""Drives a remote model against the scripted server, for the tests of the wire formats."""

import asyncio
import contextlib
import json

import pytest

from kernel_agent.config.models import Endpoint
from kernel_agent.messages import Image, Request, ToolResult, UserMessage
from kernel_agent.models import open_model
from tests.scripted import ScriptedModel, raw

APIS = ("chat_completions", "anthropic_messages", "responses")
PICTURE = Image("image/png", "aGVsbG8=")
every_api = pytest.mark.parametrize("api", APIS)


class Conversation:
    """A model on the scripted server, with the history and the events so far."""

    def __init__(self, server, runner, **settings):
        self.server, self.runner = server, runner
        defaults = {"provider": "custom", "model": "m", "base_url": server.url}
        self.model = open_model(Endpoint(**defaults | settings))
        self.history, self.events = [UserMessage("Hello")], []

    def start(self, purpose="turn"):
        return self.model.reply(Request("Be brief.", self.history[:], purpose), self.events.append)

    def step(self, purpose="turn"):
        """Get a reply, and add it to the history with whatever must follow it."""
        reply = self.runner.run(self.start(purpose))
        results = [ToolResult(call.id, "done") for call in reply.message.calls]
        self.history += [reply.message, *(results or [UserMessage("Go on")])]
        return reply

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def streamed(self, kind):
        return "".join(event.text for event in self.seen(kind))

    @property
    def sent(self):
        return self.server.all_requests[-1]


@contextlib.contextmanager
def converse(*steps, server=None, **settings):
    """`server` holds the scripted server's options, and `settings` the endpoint's."""
    with ScriptedModel(*steps, **(server or {})) as scripted, asyncio.Runner() as runner:
        if "base_url" in settings:
            settings["base_url"] = settings["base_url"].format(port=scripted.port)
        conversation = Conversation(scripted, runner, **settings)
        try:
            yield conversation
        finally:
            runner.run(conversation.model.aclose())


def events(*items):
    """A stream of exactly these events."""
    lines = (item if isinstance(item, str) else json.dumps(item) for item in items)
    return raw("".join(f"data: {line}\n\n" for line in lines))


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def plain(body, status=200):
    return raw(json.dumps(body), status, {"Content-Type": "application/json"})


def codes(reply):
    return [json.loads(call.arguments)["code"] for call in reply.message.calls]
