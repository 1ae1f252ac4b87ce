"""The `[undo]` table: what is kept so that a turn can be taken back."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from kernel_agent.config.section import Section


class UndoSettings(Section):
    """Whether turns can be undone, and how much disk and memory that may take."""

    enabled: bool = True
    """False keeps no copies, so there are no diffs and no undo. Effects are still recorded."""
    max_file: NonNegativeInt = 100_000_000
    """Bytes past which a file is not copied."""
    max_disk: NonNegativeInt = 2_000_000_000
    """Bytes of copies, over all workspaces. One workspace's current files may take half."""
    max_memory: NonNegativeInt = 1_000_000_000
    """Bytes that the frozen copies of the kernel may hold, beyond what the kernel itself does.

    Turns before the last two are kept only while all the copies hold under a quarter of this.
    """
    max_turns: PositiveInt = 20
    """How many of a session's turns can be taken back."""
    max_wait: NonNegativeFloat = 10
    """Seconds for which a turn's first cell waits for the copies."""
