"""What a run measures, and how well its answers are hidden."""

from typing import Any

from kernel_agent import __version__
from kernel_agent.agents.contract import Agent
from kernel_agent.config.endpoints import resolve
from kernel_agent.config.secrets import Secrets
from kernel_agent.config.settings import Settings
from kernel_agent.errors import ConfigError
from kernel_agent.features.sandbox.hook import choose_engine


def describe(agent: Agent | None, settings: Settings) -> dict[str, Any]:
    """The agent and settings that a run measures. Results add up only if this is the same.

    It holds no URL, since a server may move.
    """
    if agent is None:
        return {"agent": "solutions"}
    config, subject = agent.config, dict[str, Any]()
    try:
        settings = config.over(settings)
        endpoint = resolve(settings)
        kept = {
            "provider",
            "model",
            "api",
            "params",
            "tools",
            "context_window",
            "max_output_tokens",
        }
        subject["model"] = endpoint.model_dump(include=kept)
    except ConfigError:  # An agent that needs a model has said so already.
        subject["model"] = config.model.model_dump(exclude={"base_url", "api_key"})
    subject |= {
        "agent": config.model_dump(mode="json", exclude={"model"}),
        "budget": settings.budget.model_dump() | {"cell_timeout": settings.kernel.cell_timeout},
        "mode": settings.safety.mode,
        "version": __version__,
    }
    return dict(Secrets(settings).mask_json(subject))


def sandbox_warning(settings: Settings) -> str | None:
    """A warning, unless the system keeps the answers from the kernels."""
    engine, why = choose_engine(settings.safety, is_ours=not settings.gateway.url)
    if engine is not None:
        return None
    if settings.gateway.url:
        return "On a gateway, attempts can read all that its kernels can, each other's files too."
    return f"There is no sandbox, since {why}. An agent that looks for the answers can read them."
