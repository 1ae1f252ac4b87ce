"""A turn or a session ends whole, whatever fails or waits meanwhile."""

import asyncio
import json

import pytest

from kernel_agent import AsyncSession, KernelAgentError, Session
from kernel_agent.api import features
from kernel_agent.api.internals import state_of
from kernel_agent.events import Notice, TurnFinished
from kernel_agent.session.hooks import Hook
from tests.scripted import say, stall
from tests.support import is_running, ours, read_valid


class Failing(Hook):
    def __init__(self, state, method, text):
        super().__init__(state)

        async def fail(*_):
            raise OSError(text)

        setattr(self, method, fail)


class Last(Hook):
    async def after_turn(self, result):
        self.state.notebook.note(ended=True)
        return result

    async def on_close(self):
        self.state.notebook.note(closed=True)


def break_two_features(session, method):
    """Returns the list to which the session's events are added."""
    state, events = state_of(session), []
    state.hooks[:0] = Failing(state, method, "first"), Failing(state, method, "second")
    state.hooks.append(Last(state))
    session.subscribe(events.append)
    return events


def test_a_feature_that_fails_to_close_is_reported_and_the_rest_close(work, model):
    async def main():
        session = AsyncSession("s.ipynb")
        pid = int((await session.run("import os; os.getpid()")).text)
        events = break_two_features(session, "on_close")
        with pytest.raises(OSError, match="first"):
            await session.close()
        assert Notice("Closing Failing failed: second", "warning") in events
        assert not is_running(pid)

    asyncio.run(main())
    assert ours(read_valid("s.ipynb"))["closed"]
    assert [file.name for file in work.iterdir()] == ["s.ipynb"]


def test_a_feature_that_fails_after_a_turn_is_reported_and_the_turn_is_saved(work, model):
    async def main():
        async with AsyncSession("s.ipynb") as session:
            events = break_two_features(session, "after_turn")
            with pytest.raises(OSError, match="first"):
                await session.ask("Go.")
            assert json.loads(session.path.read_text())["metadata"]["kernel_agent"]["ended"]
        assert Notice("Ending the turn in Failing failed: second", "warning") in events
        (result,) = (event.result for event in events if isinstance(event, TurnFinished))
        assert (result.exit_reason, result.error) == ("failed", "first")

    model.script(say("Done."))
    asyncio.run(main())


def test_work_that_waits_behind_a_plugins_turn_does_not_run_after_close(work, model):
    async def main():
        session, began = AsyncSession("s.ipynb"), asyncio.Event()
        session.subscribe(lambda event: event.type == "turn_started" and began.set())
        turn = asyncio.create_task(state_of(session).take_turn("From a plugin."))
        await began.wait()
        waiting = [
            asyncio.create_task(session.run("open('ran', 'w').close()")),
            asyncio.create_task(session.command("/save other")),
        ]
        await asyncio.sleep(0)  # Both start, and find the session still open.
        await session.close()
        assert (await turn).exit_reason == "interrupted"
        for task in waiting:
            with pytest.raises(KernelAgentError, match="closed"):
                await task

    model.script(stall())
    asyncio.run(main())
    assert [file.name for file in work.iterdir()] == ["s.ipynb"]


def test_a_feature_that_would_miss_the_kernels_launch_is_refused(work, model, monkeypatch):
    class Late(Hook):
        def wrap_launch(self, launch):
            return launch

    monkeypatch.setattr(features, "FEATURES", (*features.FEATURES, Late))
    with pytest.raises(TypeError, match="Late overrides wrap_launch"):
        Session("s.ipynb")
