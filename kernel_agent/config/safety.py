from typing import Literal

from kernel_agent.config.section import Section


class SafetySettings(Section):
    mode: Literal["plan", "ask", "build", "auto"] = "build"
    sandbox: Literal["off", "workspace"] | None = None
    allow_write: list[str] = []
