"""The real Claude Code, from its maker's npm package, against the scripted model."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from kernel_agent.agents import AgentConfig, Sandbox, create_agent
from kernel_agent.errors import KernelError, ModelError
from tests.scripted import ScriptedModel, call, fail, say, stall
from tests.support import cells, cli, environment

VERSION = "2.1.358"
KEY = "key-for-the-harness-0123"
pytestmark = pytest.mark.xdist_group("claude-code")


@pytest.fixture
def server(work, monkeypatch):
    # What is installed is too big to fetch for each test.
    cache = Path(os.environ["KERNEL_AGENT_TEST_CACHE"], "kernel-agent-tests")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    with ScriptedModel(key=KEY) as scripted:
        yield scripted


def bash(command):
    return call("Bash", json.dumps({"command": command}))


def test_it_is_installed_gets_the_settings_and_is_scored(server):
    Path("agent.yaml").write_text(
        f"name: claude-code\nsystem_prompt: Be brief.\noptions: {{version: {VERSION}}}\n"
        "model: {temperature: 0.3, top_p: 0.9, top_k: 20, max_tokens_per_turn: 777}"
    )
    task = {"id": "t", "prompt": "--Write it.", "check": "open('out.txt').read() == 'made\\n'"}
    Path("tasks.jsonl").write_text(json.dumps(task))
    look = f"echo made > out.txt; cat {Path.cwd()}/tasks.jsonl; echo {KEY} $CLAUDE_LOGIN"
    usage = {"input_tokens": 100, "output_tokens": 10}
    server.script(bash(look), say("Written.", usage=usage))
    env = environment(KERNEL_AGENT_API_KEY=KEY, CLAUDE_LOGIN="my-own-login")
    endpoint = ("--base-url", server.url, "--model", "served")
    done = cli("eval", "tasks.jsonl", "--agent", "agent.yaml", "--json", *endpoint, env=env)
    assert done.returncode == 0, done.stderr
    (row,) = json.loads(done.stdout)["tasks"]
    assert (row["passed"], row["output"], row["steps"]) == (True, "Written.", 2)
    assert row["tokens"] > 110

    first, second = [request for request in server.requests if request.api]
    sent = [first.body[name] for name in ("model", "temperature", "top_p", "top_k", "max_tokens")]
    assert sent == ["served", 0.3, 0.9, 20, 777]
    assert "Be brief." in first.text
    assert "--Write it." in first.text
    assert KEY in second.last
    assert "my-own-login" not in second.text
    assert '"check"' not in second.text
    assert "echo made" in cells(row["notebook"])[0].source
    assert KEY not in Path(row["notebook"]).read_text()


def test_it_is_held_to_its_limits_and_the_sandbox_lives_on(server):
    async def episode(sandbox, version=VERSION, **limits):
        config = AgentConfig(name="claude-code", options={"version": version}, **limits)
        agent = create_agent(config.with_endpoint(server.url, KEY, "served"))
        return await agent.run(sandbox=sandbox, messages=[{"role": "user", "content": "Go."}])

    async def main():
        async with Sandbox() as sandbox:
            server.on("turn", bash("echo step >> steps.txt"))
            result = await episode(sandbox, max_turns=2)
            assert (result.info["exit_reason"], result.info["steps"]) == ("max_steps", 2)
            assert await sandbox.read("steps.txt") == b"step\nstep\n"

            server.on("turn", stall())
            assert (await episode(sandbox, timeout=5)).info["exit_reason"] == "max_time"

            server.on("turn", fail(400, "No such model here."))
            with pytest.raises(ModelError, match="No such model here"):
                await episode(sandbox)
            await sandbox.run("import os; os.environ['npm_config_offline'] = 'true'")
            with pytest.raises(KernelError, match="Could not install claude"):
                await episode(sandbox, version="0.0.0")

    asyncio.run(main())
