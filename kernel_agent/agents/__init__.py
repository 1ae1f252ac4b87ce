"""The `Agent` contract: run any agent in a sandbox that a task owns.

See docs/unattended/eval.md.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernel_agent.agents.black_box import BlackBoxAgent
    from kernel_agent.agents.config import AgentConfig, ModelConfig
    from kernel_agent.agents.contract import Agent, AgentResult
    from kernel_agent.agents.registry import create_agent, register_agent
    from kernel_agent.agents.sandbox import Executed, Sandbox

__all__ = [
    "Agent",
    "AgentConfig",
    "AgentResult",
    "BlackBoxAgent",
    "Executed",
    "ModelConfig",
    "Sandbox",
    "create_agent",
    "register_agent",
]

_HOMES = {
    "Agent": "contract",
    "AgentConfig": "config",
    "AgentResult": "contract",
    "BlackBoxAgent": "black_box",
    "Executed": "sandbox",
    "ModelConfig": "config",
    "Sandbox": "sandbox",
    "create_agent": "registry",
    "register_agent": "registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
