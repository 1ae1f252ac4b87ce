"""What the host sends a kernel of its own accord changes nothing there."""

import asyncio
import random

from kernel_agent.kernels import protocol


def test_waking_a_slow_kernel_draws_no_random_number(session, monkeypatch):
    session.run("import random; random.seed(1)")
    exchange = session._session._state.kernel._exchange
    send = exchange.link.send

    async def wait_for_an_answer_that_never_comes():
        is_sent = asyncio.Event()

        async def noting(*arguments):
            await send(*arguments)
            is_sent.set()

        monkeypatch.setattr(exchange.link, "send", noting)
        with exchange.expecting(protocol.message("execute_request", {})):
            await is_sent.wait()

    session._wait(wait_for_an_answer_that_never_comes)
    assert session.run("random.random()").text == str(random.Random(1).random())
