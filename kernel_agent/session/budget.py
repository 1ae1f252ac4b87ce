"""What one turn has spent, against its limits."""

from dataclasses import dataclass

from kernel_agent.config.settings import BudgetSettings
from kernel_agent.events import ExitReason
from kernel_agent.messages import Usage


@dataclass
class Budget:
    """Counts a turn's steps and usage."""

    limits: BudgetSettings
    parent: "Budget | None" = None
    """A sub-agent also spends its parent's."""
    steps: int = 0
    child_steps: int = 0
    """The steps that its sub-agents took."""
    usage: Usage = Usage()  # noqa: RUF009  (it is frozen)

    def step(self) -> None:
        """Count one reply of the model, here and in every ancestor."""
        self.steps += 1
        ancestor = self.parent
        while ancestor is not None:
            ancestor.child_steps += 1
            ancestor = ancestor.parent

    def exhausted(self) -> ExitReason | None:
        """The limit that this budget or an ancestor has reached, if any. Checked between steps.

        The loop enforces the time limit itself, since that also cuts a step short.
        """
        for spent, limit, reason in (
            (self.steps + self.child_steps, self.limits.max_steps, ExitReason.MAX_STEPS),
            (self.usage.total_tokens, self.limits.max_tokens, ExitReason.MAX_TOKENS),
            (self.usage.cost or 0, self.limits.max_cost, ExitReason.MAX_COST),
        ):
            if limit is not None and spent >= limit:
                return reason
        return self.parent.exhausted() if self.parent else None
