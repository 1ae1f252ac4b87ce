"""What a conversation needs of the place where it is shown: the editor, or plain lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from kernel_agent.config.language import Text
from kernel_agent.session.commands import Choice

APPROVALS = (
    Choice("allow", Text("y  Allow", zh="y  允许")),
    Choice("always", Text("a  Always allow", zh="a  总是允许")),
    Choice("deny", Text("n  Deny", zh="n  拒绝")),
)
APPROVAL_WORDS = {
    **dict.fromkeys(("y", "yes", "allow", "是", "允许"), "allow"),
    **dict.fromkeys(("a", "always", "总是允许"), "always"),
    **dict.fromkeys(("n", "no", "deny", "否", "拒绝"), "deny"),
}


@dataclass(frozen=True)
class Ask:
    """A question that has been shown, and waits for its answer."""

    kind: Literal["input", "password", "approval", "pick"]
    """A `pick` takes one of the choices. An `input` or an `approval` also takes any words."""
    choices: Sequence[Choice] = ()


class Screen(Protocol):
    """The output and input that a conversation uses."""

    interactive: bool
    """Whether a person is there to answer."""

    def write(self, text: str) -> None:
        """Add to the scrollback."""

    def refresh(self) -> None:
        """Redraw the live rows and the status, which may have changed."""

    async def ask(self, ask: Ask) -> str | None:
        """Wait for an answer: a choice's value or free text. Returns None if cancelled."""

    def return_unsent(self, text: str) -> None:
        """Return a message that was never sent."""
