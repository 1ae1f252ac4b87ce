"""A loopback model server that answers from a script, in all three streaming formats.

with ScriptedModel(run("1 + 1"), say("2")) as server:
    ...  # Point a client at server.url, then look at server.requests.
"""

from tests.scripted.received import Received
from tests.scripted.server import ScriptedModel
from tests.scripted.steps import call, cut, fail, raw, run, say, stall

__all__ = ["Received", "ScriptedModel", "call", "cut", "fail", "raw", "run", "say", "stall"]
