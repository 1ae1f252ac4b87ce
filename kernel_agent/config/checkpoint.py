"""The `[checkpoint]` table: what a resumed session gets back."""

from pydantic import PositiveFloat, PositiveInt

from kernel_agent.config.section import Section


class CheckpointSettings(Section):
    """Whether variables are saved for a resume, and within which limits."""

    enabled: bool = True
    """Whether variables are saved in the user's cache, and loaded into a new kernel."""
    max_value: PositiveInt = 100_000_000
    """Bytes of one variable. A larger one is left out, and named."""
    max_session: PositiveInt = 200_000_000
    """Bytes of one session's variables. The smaller ones go first."""
    max_total: PositiveInt = 2_000_000_000
    """Bytes of all sessions' checkpoints. Past it, the oldest are deleted."""
    keep_days: PositiveFloat = 30
    timeout: PositiveFloat = 30
    """Seconds that saving, or restoring, may take."""
