"""Agents by name. An agent's module is imported when it is first asked for."""

import pkgutil

from kernel_agent.agents.config import AgentConfig
from kernel_agent.agents.contract import Agent
from kernel_agent.config.load import Loaded
from kernel_agent.errors import ConfigError

_agents: dict[str, str | type[Agent]] = {
    "kernel-agent": "kernel_agent.agents.white_box:WhiteBoxAgent",
    "claude-code": "kernel_agent.agents.claude_code:ClaudeCode",
}


def register_agent(name: str, agent: str | type[Agent]) -> None:
    """Give a name to a subclass of `Agent`, or to a `package.module:Class` to import on use."""
    if _agents.setdefault(name, agent) != agent:
        raise ConfigError(f"An agent named `{name}` is registered already. Choose another name.")


def create_agent(config: AgentConfig, loaded: Loaded | None = None) -> Agent:
    """The agent that `config` names, with its settings checked."""
    if config.name not in _agents and ":" not in config.name:
        raise ConfigError(
            f"There is no agent `{config.name}`. Use one of {', '.join(_agents)}, "
            "or package.module:Class."
        )
    kind = _agents.get(config.name, config.name)
    if isinstance(kind, str):
        try:
            kind = pkgutil.resolve_name(kind)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(
                f"Cannot load the agent `{config.name}`: {error}. "
                "Install its package, or add its folder to PYTHONPATH."
            ) from None
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise ConfigError(f"`{config.name}` is not a subclass of kernel_agent.agents.Agent.")
    return kind(config, loaded)
