"""Before a turn, ask the model what is to come, and work out whether compacting would pay."""

import logging
from dataclasses import asdict, dataclass

from kernel_agent.config.models import LOCAL_PROVIDER
from kernel_agent.context.rates import Rates
from kernel_agent.context.tokens import Meter
from kernel_agent.errors import ModelError
from kernel_agent.features.compaction.gain import CostForecast, Cut, Verdict
from kernel_agent.features.compaction.summaries import Summaries, prompt
from kernel_agent.session.state import SessionState

log = logging.getLogger(__name__)

_MIN_TOKENS = 10_000
"""Tokens below which a history is not worth a summary's delay, whatever the prices."""
_MAX_WASTED_SHARE = 0.035
"""The share of a session's cost that may go to verdicts that change nothing."""


@dataclass(frozen=True)
class Decision:
    """Where to cut the history, and why. With no cut, the history is kept."""

    reason: str
    cut: Cut | None = None


async def consult(state: SessionState, meter: Meter, summaries: Summaries) -> Decision | None:
    """Decide whether to compact now. Returns None if asking the model is not worth its cost."""
    context = (meter.head + meter.after(0)).tokens
    if (
        not state.settings.context.judge
        or context < min(_MIN_TOKENS, 0.75 * summaries.threshold)
        or state.models.endpoint().provider == LOCAL_PROVIDER
    ):
        return None
    outlook = _outlook(state, context, summaries)
    rates, wasted = outlook.rates, _wasted_so_far(state)
    allowance = _MAX_WASTED_SHARE * rates.cost(state.usage) - rates.aside(context, answer=50)
    if not outlook.is_worth_judging() or (wasted and wasted > allowance):
        return None

    verdict, cost = None, rates.aside(context, answer=0)
    try:
        reply = await state.complete(summaries.request("judge", len(meter.blocks), prompt("judge")))
    except ModelError as error:
        log.info("No verdict: %s", error)
    else:
        # With a cache, the turn would have paid for the fresh part anyway.
        cost = rates.aside(context, reply.usage.output_tokens, cached=reply.usage.cached_tokens > 0)
        verdict = Verdict.parse(reply.message.text)
    cut = outlook.best(verdict) if verdict else None
    answer = asdict(verdict) if verdict else {}
    state.notebook.note(judge={**answer, "spent_in_vain": wasted + (0 if cut else cost)})
    if verdict is None:
        return Decision("the judge gave no usable verdict")
    calls = verdict.remaining_calls_bucket.replace("_plus", " or more").replace("_", " to ")
    return Decision(f"{calls} calls expected, need for history {verdict.history_dependency}", cut)


def _outlook(state: SessionState, context: float, summaries: Summaries) -> CostForecast:
    models, level = state.models, summaries.level()
    rates = Rates.assumed(price := models.price(None, int(context)))
    # Assumed rates are mere proportions, which cannot be set against a real price.
    theirs = models.price(level, int(context)) if price and price.input else None
    writer = Rates.of(theirs) if theirs else rates
    same_model = models.endpoint(level) == models.endpoint()
    return CostForecast(
        cuts=[cut for cut in summaries.cuts(0.4 * summaries.threshold) if cut.kept < cut.replaced],
        context=context,
        window=models.limit().tokens,
        summary=summaries.opening,
        summary_call=writer.aside(context, summaries.length, cached=same_model),
        rates=rates,
        margin=state.settings.context.margin,
    )


def _wasted_so_far(state: SessionState) -> float:
    spent = (state.notebook.meta.judge or {}).get("spent_in_vain")
    return spent if isinstance(spent, float) else 0.0
