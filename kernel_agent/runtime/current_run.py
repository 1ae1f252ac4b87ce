"""For an agent that the service runs: `from kernel_agent.runtime import current_run`."""

from .service.current_run import artifact, ask, info, log, patch

__all__ = ["artifact", "ask", "info", "log", "patch"]
