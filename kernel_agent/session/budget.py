"""What one turn has spent, against its limits."""

from dataclasses import dataclass

from kernel_agent.config.settings import BudgetSettings
from kernel_agent.events import ExitReason
from kernel_agent.messages import Usage


@dataclass
class Budget:
    limits: BudgetSettings
    parent: "Budget | None" = None
    """A sub-agent also spends its parent's."""
    steps: int = 0
    steps_below: int = 0
    """Those of its sub-agents."""
    usage: Usage = Usage()  # noqa: RUF009  (it is frozen)

    def step(self) -> None:
        self.steps += 1
        above = self.parent
        while above is not None:
            above.steps_below += 1
            above = above.parent

    def exhausted(self) -> ExitReason | None:
        """Checked between steps. The time limit is the loop's, since it also cuts a step short."""
        for spent, limit, reason in (
            (self.steps + self.steps_below, self.limits.max_steps, ExitReason.MAX_STEPS),
            (self.usage.total_tokens, self.limits.max_tokens, ExitReason.MAX_TOKENS),
            (self.usage.cost or 0, self.limits.max_cost, ExitReason.MAX_COST),
        ):
            if limit is not None and spent >= limit:
                return reason
        return self.parent.exhausted() if self.parent else None
