"""Other agents behind the API, in kernels that lack our package, with the real libraries."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tests.gateways import bare_environment
from tests.scripted import call, say
from tests.service.rig import Rig
from tests.support import BIN, ROOT, is_running, read_valid, rerun, wait_for

EXAMPLES = ROOT / "examples" / "service"
COLD = "[service]\nwarm_kernels = 0\n"
OFFLINE = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "OTEL_SDK_DISABLED": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


@pytest.fixture(scope="session")
def libraries():
    """An environment with LangChain and CrewAI. It is made once, and kept."""
    lock = Path(__file__).with_name("frameworks.lock")
    key = hashlib.sha256(lock.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = Path(os.environ["KERNEL_AGENT_TEST_CACHE"], "kernel-agent-tests", f"frameworks-{key}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not ((folder / "whole").exists() and (folder / "bin" / "python").exists()):
            uv = [BIN / "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--python", folder, "-r", lock], check=True)
            (folder / "whole").touch()
    return folder


def serve(rig, example, python):
    rig.env |= {"OPENAI_BASE_URL": rig.model.url, "OPENAI_API_KEY": "sk-for-the-framework"}
    kosmos = str(EXAMPLES / example / "kosmos.toml")
    return rig.serve("--python", python, KOSMOS_TOML=kosmos, **OFFLINE)


def post(rig, given, **params):
    return rig.call("POST", "/run/", {"input": given, "params": params})["id"]


def test_a_function_logs_asks_and_leaves_a_file_and_a_notebook_that_reruns(tmp_path):
    with Rig(tmp_path, COLD + "[service.artifacts]\ninclude = []") as rig:
        serve(rig, "callable", bare_environment(tmp_path / "env"))
        run_id = post(rig, "to be ''') or to")
        assert rig.until(run_id, "waiting_input")["input_prompt"].startswith("How many")
        rig.call("POST", f"/run/{run_id}/input", {"input": "1"})
        run = rig.until(run_id, "completed")
        assert json.loads(run["result_text"]) == {"to": 2}
        called, returned, said = (line["message"] for line in run["logs"])
        assert called == """tally("to be ''') or to")""" and said == "Listed 1 of 4 words."
        assert returned.startswith("tally returned Counter({'to': 2")
        assert rig.http.get(f"/run/{run_id}/artifacts/words.csv").text == "to,2\r\n"
        assert '{"to": 2}' in read_valid(rerun(rig.notebook(run_id))).cells[-1].outputs[0].text
        failed = rig.until(post(rig, {"text": "a b"}, top="many"), "failed")
        assert failed["error"].startswith("ValueError: invalid literal")
    assert not rig.model.all_requests


def test_an_agent_is_cancelled_in_its_kernel_and_never_run_again_after_a_kill(tmp_path):
    with Rig(tmp_path, COLD + 'runtime = "callable"\nentrypoint = "slow:work"') as rig:
        (rig.project / "slow.py").write_text(
            "import os, time\nfrom kernel_agent.runtime.current_run import info, log\n"
            "def work(payload):\n"
            "    log(f\"{payload['input']} {os.getpid()} {info()['id']}\")\n    time.sleep(600)"
        )
        service = rig.serve()
        cancelled, cut = post(rig, "first"), post(rig, "second")
        pid, told = rig.begun(cancelled, "first")
        assert told.name == cancelled
        assert rig.call("POST", f"/run/{cancelled}/cancel")["status"] == "cancelled"
        assert "KeyboardInterrupt" in rig.notebook(cancelled).read_text()
        wait_for(lambda: not is_running(pid))

        rig.begun(cut, "second")
        service.kill()
        rig.serve()
        run = rig.until(cut, "failed")
        assert "outcome is unknown" in run["error"]
        assert sum(line["message"].startswith("second") for line in run["logs"]) == 1


def test_each_chat_has_its_own_instance_of_a_custom_agent(tmp_path):
    with Rig(tmp_path, COLD) as rig:
        for file in ("kosmos.toml", "till.py"):  # As a Windows editor saves them.
            text = (EXAMPLES / "custom" / file).read_text()
            text = text.replace('[agent]\nruntime = "custom"\n', "")
            text = text.replace("adapter = ", "[agent]\nadapter = ")  # Keys in both places count.
            (rig.project / file).write_text(text, encoding="utf-8-sig", newline="\r\n")
        rig.serve()
        one, other = rig.chat(), rig.chat()
        turns = ((one, "1.5"), (other, "10"), (one, "2"))
        said = [rig.say(chat, amount)["messages"][1]["content"] for chat, amount in turns]
        assert said == ["1.50 EUR", "10.00 EUR", "3.50 EUR"]


@pytest.mark.xdist_group("service-frameworks")
def test_a_langchain_agent_asks_a_person_and_remembers_its_chat(tmp_path, libraries):
    with Rig(tmp_path, COLD) as rig:
        serve(rig, "langchain", libraries)
        question = call("ask_person", '{"question": "Which city?"}')
        rig.model.script(question, say("Pack for Oslo."), say("A coat."))
        chat = rig.chat()
        assert rig.say(chat, "Plan my trip.")["state"]["input_prompt"] == "Which city?"
        assert rig.say(chat, "Oslo")["messages"][-1]["content"] == "Pack for Oslo."
        assert rig.model.requests[-1].last == "Oslo"
        assert rig.say(chat, "Pack what?")["messages"][-1]["content"] == "A coat."
        assert "Which city?\nOslo\nPack for Oslo.\nPack what?" in rig.model.requests[-1].text
        assert rig.model.requests[-1].headers["authorization"] == "Bearer sk-for-the-framework"


@pytest.mark.xdist_group("service-frameworks")
def test_a_crew_waits_for_feedback_and_leaves_its_file(tmp_path, libraries):
    # With a temp folder of its own, the sandbox closes this home as it would a real one.
    (home := tmp_path / "home").mkdir()
    (temp := tmp_path / "temp").mkdir()
    with Rig(tmp_path, COLD, HOME=str(home), TMPDIR=str(temp)) as rig:
        serve(rig, "crewai", libraries)
        rig.model.on("turn", say("Tides follow the moon."))
        run_id = post(rig, "tides")
        rig.until(run_id, "waiting_input")
        assert "Write a briefing on tides." in rig.model.requests[0].text
        rig.call("POST", f"/run/{run_id}/input", {"input": ""})
        assert rig.result(run_id) == "Tides follow the moon."
        assert rig.http.get(f"/run/{run_id}/artifacts/briefing.md").text == "Tides follow the moon."


_CHAINS = """
import sys
sys.path.insert(0, sys.argv[1])
from kernel_agent.runtime import current_run
from kernel_agent.runtime.frameworks import load
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.language_models import ParrotFakeChatModel

model = ParrotFakeChatModel()
chain = ChatPromptTemplate.from_template("{tone}: {question}") | model
load("langchain", "__main__:chain").answer("Why?", {"tone": "Dry"})
load("langchain", "__main__:chain").answer({"tone": "Warm", "question": "How?"}, {})
with current_run.patch(model, "invoke"):
    load("langchain", "__main__:model").answer("Echo.", {})
"""


@pytest.mark.xdist_group("service-frameworks")
def test_a_chain_gets_text_under_the_name_that_its_prompt_lacks(libraries):
    command = [libraries / "bin" / "python", "-c", _CHAINS, ROOT]
    lines = subprocess.check_output(command, text=True, env=os.environ | OFFLINE).splitlines()
    assert lines[:2] == ["Submitted: Dry: Why?", "Submitted: Warm: How?"]
    assert ".invoke('Echo.'" in lines[2] and lines[3] == "Submitted: Echo."
