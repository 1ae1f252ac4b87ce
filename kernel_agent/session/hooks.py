"""The points at which a session calls its features. `api/features.py` lists them in order."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from kernel_agent.events import CellResult, CellStatus, TurnResult
from kernel_agent.kernels.calls import Watcher
from kernel_agent.kernels.link import Launch
from kernel_agent.messages import Reply
from kernel_agent.notebook.cells import Cell
from kernel_agent.notebook.outputs import Collector
from kernel_agent.session.commands import Command
from kernel_agent.session.deferred import Work

if TYPE_CHECKING:
    from kernel_agent.session.state import SessionState


@dataclass(frozen=True)
class Answer:
    """What a cell passed to `rt.answer`."""

    text: str
    markdown: str
    """The text for display, in which interpolated data cannot act as markup."""


@dataclass
class CellRun:
    """One cell on its way through the session. Hooks read it and add to it."""

    cell: Cell
    code: str
    timeout: float
    author: Literal["agent", "person"] = "agent"
    invalid: str | None = None
    """What is wrong with the call, if there is nothing to run."""
    watch: dict[Watcher, Any] = field(default_factory=dict)
    """Modules of the runtime to wrap the cell with, each with its options."""

    status: CellStatus = CellStatus.PENDING
    collector: Collector | None = None
    """Holds the outputs while the cell runs."""
    report: dict[str, Any] = field(default_factory=dict)
    """What those modules found, by name. Empty if the kernel died."""
    kernel_lost: bool = False
    text: str = ""
    """The outputs as the model will read them."""
    notes: list[str] = field(default_factory=list)
    """Lines from the host, which the model reads after the outputs."""
    changes: str = ""
    diffs: dict[str, str] = field(default_factory=dict)
    deferred: list[Work] = field(default_factory=list)
    """Slow work on the cell's record. In a turn, it is done while the model answers."""
    answer: Answer | None = None
    """The answer with which the cell ends the turn."""
    result: CellResult | None = None
    """Set once the cell is recorded, even if its run was cancelled."""
    used_database: bool = False
    """Whether the host worked on a database for the cell, and so may have read its file."""


@dataclass(frozen=True)
class HostCall:
    """The host's end of a helper of `rt`. What it raises is raised in the cell."""

    handle: Callable[..., Awaitable[Any]]
    """Takes the `CellRun`, then the call's arguments by name. Returns JSON."""
    recorded: bool = True
    """Whether the reply goes into the notebook, for re-runs."""


class Hook:
    """The base class of a feature. The session calls these methods, and each is optional."""

    def __init__(self, state: "SessionState") -> None:
        self.state = state

    def wrap_launch(self, launch: Launch) -> Launch:
        """Change how our local kernel is started.

        The kernel starts before the features load. A feature that overrides this must therefore
        be made early, in `api/opening.py`. `SessionState.hooks` raises if it was not.
        """
        return launch

    def system_prompt(self) -> str:
        """Text to add to the system prompt of a new epoch."""
        return ""

    async def epoch_context(self) -> str:
        """What the model must be told again when its history is replaced by a summary."""
        return ""

    async def description(self, prompt: str = "") -> str:
        """What there is to work with. The model is told this with each new kernel and epoch."""
        return ""

    async def instructions(self) -> Mapping[str, str]:
        """Instructions that the model should have for as long as they apply, by name.

        The model is told when one changes or goes.
        """
        return {}

    def host_calls(self) -> Mapping[str, HostCall]:
        """The calls that cells may make to the host, by name. The earliest feature's is used."""
        return {}

    def commands(self) -> Iterable[Command]:
        return ()

    async def on_open(self) -> None:
        """Called once, before any work. The kernel may be starting."""

    def on_child(self, child: "SessionState") -> None:
        """A sub-agent's session is put together, and not yet open. This may be on any thread."""

    async def before_command(self) -> None:
        """A slash command is about to be looked up."""

    async def on_kernel(self) -> None:
        """A kernel that this session has not used before is ready, at first or after a loss."""

    async def before_turn(self, prompt: str) -> None:
        """The kernel is ready, and the prompt is not yet in the notebook."""

    async def before_request(self) -> None:
        """A request is about to be sent to the model."""

    async def on_overflow(self) -> bool:
        """The request was too big. Return True after making it smaller, to have it sent again."""
        return False

    async def before_cell(self, run: CellRun) -> str | None:
        """A cell is about to run. Return a reason to refuse it."""
        return None

    async def on_timeout(self, run: CellRun) -> bool:
        """The cell's time is up. True grants it as much again."""
        return False

    async def after_cell(self, run: CellRun) -> None:
        """The cell ran, or was cut short. Its status and the model's view are not yet recorded."""

    async def before_stop(self, reply: Reply) -> str | None:
        """The model has given an answer. Return a nudge to keep it going."""
        return None

    async def after_turn(self, result: TurnResult) -> TurnResult:
        """The turn has ended, in any way, even before it began. Return its result.

        If this raises, the other features are still called, and the turn then fails.
        """
        return result

    async def after_undo(self) -> str | None:
        """Turns were undone or redone, and their cells marked. Return a line for the report."""
        return None

    async def on_close(self) -> None:
        """The session is closing. Its kernel has not been shut down yet.

        If this raises, the other features are still closed and the notebook is still saved.
        """
