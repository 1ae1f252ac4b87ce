"""Settings of `replay` and `export --to clean`."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from kernel_agent.config.section import Section


class ReplaySettings(Section):
    """The `[replay]` table."""

    rel_tol: NonNegativeFloat = 1e-9
    """Two decimals are the same if they differ by no more than this share. Integers must match."""
    abs_tol: NonNegativeFloat = 0.0
    """Or if they differ by no more than this."""
    copy_bytes: NonNegativeInt = 100_000_000
    """How much of the working folder a scratch copy holds. The rest is linked until written."""
    max_runs: PositiveInt = 8
    """Runs after which an export stops looking for cells that it could leave out."""
