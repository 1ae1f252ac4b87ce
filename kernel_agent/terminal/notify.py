"""Get the attention of a person who has turned to another window."""

import os

_BELL = "\x07"


def sequence(words: str) -> str:
    """The bell, after a desktop notification where the terminal is known to have them."""
    known = os.environ.get("TERM_PROGRAM") in ("iTerm.app", "WezTerm", "ghostty")
    if known or os.environ.get("TERM") == "xterm-kitty":
        return f"\x1b]9;kernel-agent: {words}{_BELL}{_BELL}"
    return _BELL
