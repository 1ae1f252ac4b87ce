"""A session's state at a glance, for /status and for the status row."""

from dataclasses import dataclass

from kernel_agent.config.language import Text
from kernel_agent.config.models import LOCAL_PROVIDER
from kernel_agent.errors import ConfigError
from kernel_agent.features.compaction.hook import Compaction
from kernel_agent.session.state import SessionState


@dataclass(frozen=True)
class Status:
    """The facts that a status display shows."""

    model: str
    level: str | None
    mode: str
    kernel: Text
    context_tokens: int
    context_window: int
    cost: str
    """Empty where the model has no price."""
    compaction: str
    """The last decision on whether to compact, if there was one."""


def status(state: SessionState) -> Status:
    settings = state.settings
    try:
        endpoint = state.models.endpoint()
    except ConfigError:
        model = settings.model or "?"
    else:
        model = endpoint.model or LOCAL_PROVIDER
    use = state.feature(Compaction).status()
    digits = 2 if not use.cost or use.cost >= 0.1 else 4
    amount = f"{use.cost or 0:.{digits}f}"
    cost = f"${amount}" if use.currency == "USD" else f"{amount} {use.currency}"
    return Status(
        model,
        settings.level,
        settings.safety.mode,
        _kernel(state),
        use.context_tokens,
        use.context_window,
        "" if use.cost is None else cost,
        use.last_decision,
    )


def _kernel(state: SessionState) -> Text:
    if not state.kernel.token:
        return Text("starting", zh="启动中")
    if not state.kernel.alive:
        return Text("stopped", zh="已停止")
    if not state.kernel.link.owned:
        return Text("borrowed", zh="借用")
    return Text("remote", zh="远程") if state.kernel.link.remote else Text("ready", zh="就绪")
