"""uv-agent's engine, with no interface and no title request: python uv_engine.py URL"""

import asyncio
import json
import os
import sys
from pathlib import Path

HOME = Path(sys.prefix, "home")
os.environ["UV_AGENT_HOME"] = str(HOME)
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
CONFIG = {
    "providers": {"scripted": {"base_url": sys.argv[1], "api_key": "none"}},
    "models": {"default": {"provider": "scripted", "model": "scripted", "api": "chat_completions"}},
    "runtime": {"max_agent_rounds": 5000, "title_generation": {"enabled": False}},
}
# Its scripts' environment, which lasts between runs. fff-search, for file search, has no wheel
# for some systems.
SCRIPTS = """\
[project]
name = "uv-agent-scriptenv"
version = "0.1.0"
requires-python = ">=3.12"
dependencies = ["uv-agent==0.21.4", "pandas"]

[tool.uv]
override-dependencies = ["fff-search; sys_platform == 'none'"]
"""


async def main():
    from uv_agent.app_factory import create_engine

    project = HOME / "data/runner/scriptenv/pyproject.toml"
    if not project.exists():
        project.parent.mkdir(parents=True)
        project.write_text(SCRIPTS)
    (HOME / "config.json").write_text(json.dumps(CONFIG))
    engine = create_engine(data_dir=HOME / "data")
    async for _ in engine.run_turn(user_text="Go."):
        pass
    await engine.aclose()


asyncio.run(main())
