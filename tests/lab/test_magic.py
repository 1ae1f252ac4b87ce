"""`%%ask` in a stock kernel, driven as any front end drives it."""

import pytest

from tests.gateways import live_kernel
from tests.scripted import fail, run, say
from tests.support import cells, wait_for

pytestmark = pytest.mark.xdist_group("lab")


def execute(owner, code, answer=None, watch=lambda: None):
    """Returns the reply's status, and each output's bundle or text."""
    shown = []

    def collect(message):
        content = message["content"]
        if message["msg_type"] in ("stream", "error", "display_data", "update_display_data"):
            shown.append(content.get("data") or content.get("text") or content["ename"])
            watch()

    reply = owner.client.execute_interactive(
        code,
        output_hook=collect,
        allow_stdin=answer is not None,
        stdin_hook=lambda request: owner.client.input(answer),
        stop_on_error=False,
        timeout=90,
    )
    return reply["content"]["status"], shown


def plain(shown):
    return [each["text/plain"] if isinstance(each, dict) else each for each in shown]


def test_ask_works_on_the_kernels_variables_and_keeps_one_session(work, model):
    with live_kernel(work) as owner:
        owner.run("%load_ext kernel_agent")
        owner.run("prices = [3, 4]")
        answer = "**Seven**, $a_1 * b_1$ ![x](http://127.0.0.1/x) <img src=x onerror=alert(1)>"
        model.script(run("total = sum(prices)\nprint(total * 11)\ntotal", "1 / 0"), say(answer))
        status, shown = execute(owner, "%%ask\nAdd them up.")
        assert status == "ok"
        assert "prices = [3, 4]" in model.requests[0].last
        assert "77\n7" in model.requests[1].last and "ZeroDivisionError" in model.requests[1].last
        assert plain(shown).count("77") == 1
        page = next(each["text/html"] for each in shown[::-1] if each["text/plain"] == answer)
        assert "<strong>Seven</strong>, $a_1 * b_1$" in page and "<img" not in page
        assert owner.run("print(total)") == "7"

        owner.run("costs = [1]")
        tries = (("prices", None, "[3, 4]"), ("costs", "n", "[1]"), ("prices", "y", "[]"))
        for name, typed, expected in tries:
            model.script(run(f"{name}.clear()"), say("Tried."))
            execute(owner, "%%ask\nEmpty it.", answer=typed)
            assert owner.run(f"print({name})") == expected
        assert "Add them up." in model.requests[-1].text
        (path,) = work.glob("agent-sessions/*.ipynb")
        assert len(cells(path, "user")) == 4

        model.script(fail(400, "Out of cheese."))
        status, shown = execute(owner, "%%ask --new\nAgain.")
        assert status == "error" and "Out of cheese" in str(shown)
        assert "Add them up." not in model.requests[-1].text


def test_interrupt_ends_the_turn_and_keeps_the_kernel(work, model):
    with live_kernel(work) as owner:
        owner.run("%load_ext kernel_agent\nkept = 1")
        model.script(run("import time\nopen('began', 'w').close()\ntime.sleep(600)"))
        # By default, a failure also aborts a request that comes right after it.
        options = {"allow_stdin": False, "stop_on_error": False}
        request = owner.client.execute("%%ask --session slow\nWait.", **options)
        wait_for((work / "began").exists)
        owner.manager.interrupt_kernel()
        reply = owner.client.get_shell_msg(timeout=90)
        assert reply["parent_header"]["msg_id"] == request
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert len(model.requests) == 1

        model.script(run("time.sleep(600)", timeout_s=0.2), run("print(kept + 41)"), say("Back."))
        status, shown = execute(owner, "%%ask --mode auto\nGo on.")
        assert status == "ok" and "42" in plain(shown)
        assert "Timed out" in model.requests[2].last
