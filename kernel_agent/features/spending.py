"""Record what each turn used, and keep the session's total in one currency."""

from dataclasses import asdict, replace

from kernel_agent.events import TurnResult
from kernel_agent.notebook.cells import Role
from kernel_agent.session.hooks import Hook
from kernel_agent.session.state import SessionState


def session_cost(state: SessionState) -> float | None:
    """The session's cost, converted to the currency that is configured now. None if unknown."""
    cost, counted_in = state.usage.cost, state.notebook.meta.currency
    settings = state.settings.context
    if not cost or not isinstance(counted_in, dict) or counted_in.get("name") == settings.currency:
        return cost
    rate = counted_in.get("rate")
    return cost / rate * settings.currency_rate if type(rate) in (int, float) and rate else None


class Spending(Hook):
    """Notes each turn's usage on its last cell, and the session's currency on the notebook."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._start: int | None = None

    def settle_currency(self) -> None:
        """Convert the stored total to the configured currency. Call this before spending."""
        state, settings = self.state, self.state.settings.context
        state.notebook.note(
            usage=asdict(replace(state.usage, cost=session_cost(state))),
            currency={"name": settings.currency, "rate": settings.currency_rate},
        )

    async def before_turn(self, prompt: str) -> None:
        self.settle_currency()
        self._start = len(self.state.notebook.cells)

    async def after_turn(self, result: TurnResult) -> TurnResult:
        notebook, start, self._start = self.state.notebook, self._start, None
        cells = [] if start is None else notebook.cells[start:]
        if prompt := next((cell for cell in cells if cell.role is Role.USER), None):
            # On the last cell, since a change to one that the model has read rebuilds the history.
            cells[-1].note(
                turn_total={
                    "prompt": prompt.id,
                    "steps": result.steps,
                    "exit_reason": result.exit_reason.value,
                    "usage": asdict(result.usage),
                    "currency": self.state.settings.context.currency,
                }
            )
            notebook.changed(cells[-1])
        return result
