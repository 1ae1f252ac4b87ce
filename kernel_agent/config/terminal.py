"""Settings of the terminal."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from kernel_agent.config.section import Section


class TerminalSettings(Section):
    """The `[terminal]` table."""

    language: Literal["auto", "en", "zh"] = "auto"
    """Of the terminal and of slash commands. `zh` is Simplified Chinese. `auto` is the locale's."""
    enter: Literal["send", "newline"] = "send"
    """What Enter does. Ctrl-J and Alt-Enter do the other."""
    reasoning: Literal["folded", "shown"] = "folded"
    output_lines: int = Field(default=16, ge=2)
    """Lines of a cell's output that are shown before the rest is folded."""
    images: Literal["auto", "kitty", "iterm", "off"] = "auto"
    """The protocol that draws plots. With `off`, each is saved and its path is shown."""
    notify_after: NonNegativeFloat = 30
    """Seconds after which a turn rings when it ends or has a question. 0 is never."""
    history: bool = True
    """Whether what you type is kept for later sessions."""
