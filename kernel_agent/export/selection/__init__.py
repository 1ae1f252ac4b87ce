"""Choose what a clean export keeps."""

from kernel_agent.export.selection.choosing import Selection, shows_figure
from kernel_agent.export.selection.conversation import RecordedTurn, turns

__all__ = ["RecordedTurn", "Selection", "shows_figure", "turns"]
