"""Judge whether a figure's match with a printed number could be chance.

The question is how often a made-up figure of the same size and precision would find a match that
is as good. That is the share of nearby figures that some number with as fitting a label rounds to.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernel_agent.export.sources.figures import Figure
from kernel_agent.export.sources.printed import Number
from kernel_agent.export.sources.wording import Context

MAX_CHANCE = 0.2
MAX_CHANCE_MISLABELLED = 0.02
"""The limit if the words describe another number better than the one that matches."""
FEW_NUMBERS = 8
"""Cells that show no more than this were run to get these very numbers, so any match counts."""
_NEARBY = (0.05, 0.3)
"""How far figures count as nearby, as shares of the figure. Numbers cluster at either scale."""
_MIN_STEPS = 10
_FLOAT_ERROR = 1e-12


@dataclass(frozen=True)
class Match:
    """A printed number that rounds to a figure."""

    number: Number
    is_likely: bool
    """Whether the match is unlikely to be chance."""


def readings(figure: Figure, number: Number) -> list[float]:
    """A number's size in the figure's unit. A table may be in millions, and a share a fraction."""
    size = abs(number.value)
    if figure.percent:
        sizes = [size / figure.scale] if number.percent else [size, size * 100 / figure.scale]
        # Basis points may also have been printed as percentage points.
        return sizes if figure.scale == 1 else [*sizes, size / figure.scale]
    if number.percent:
        return [size, size / 100]
    return [size] if figure.scale == 1 else [size, size / figure.scale]


def rounds_to(figure: Figure, size: float) -> bool:
    return abs(size - figure.size) <= figure.tolerance + figure.size * _FLOAT_ERROR


def by_chance(figure: Figure, sizes: Iterable[float]) -> float:
    """The share of the figures near this one that one of `sizes` would also round to."""
    step = 2 * figure.tolerance
    if not step:
        return 0.0
    reaches = [max(_MIN_STEPS, figure.size * share / step) for share in _NEARBY]
    offsets = ((size - figure.size) / step for size in sizes)
    taken = {round(offset) for offset in offsets if abs(offset) <= reaches[-1]} - {0}
    return max(sum(abs(at) <= reach for at in taken) / (2 * reach) for reach in reaches)


def _contradicts(figure: Figure, context: Context, number: Number) -> bool:
    if number.value < 0:
        return figure.sign > 0 or (not figure.sign and context.direction > 0)
    return figure.sign < 0 and number.value > 0


def _sign_is_doubtful(figure: Figure, context: Context, number: Number) -> bool:
    if figure.sign:
        return False
    if number.value < 0:
        return not context.may_be_negative
    # "Fell by 5" fits a printed loss of 5, but not a growth of 5.
    return context.direction < 0 and bool(number.labels & {"growt", "chang", "incre", "gain"})


def _statistics(number: Number) -> set[str]:
    return {label for label in number.labels if label.startswith("~")}


def matching(figure: Figure, context: Context, numbers: Iterable[Number]) -> list[Number]:
    return [
        number
        for number in numbers
        if any(rounds_to(figure, size) for size in readings(figure, number))
        and not _contradicts(figure, context, number)
    ]


def best_match(
    figure: Figure,
    context: Context,
    found: Sequence[Number],
    numbers: Sequence[Number],
    quoted: set[Number],
) -> Match | None:
    """Which of the numbers `found` to match a figure fits it best. Later ones win a tie.

    Its rivals are all the `numbers`, apart from those `quoted` by any figure of the answer.
    """
    if not found:
        return None

    def fit(number: Number) -> tuple[int, int]:
        return len(number.labels & context.words), len(number.labels & context.earlier)

    def is_exact(number: Number) -> bool:
        error = figure.size * _FLOAT_ERROR
        return any(abs(size - figure.size) <= error for size in readings(figure, number))

    def rank(number: Number) -> tuple[object, ...]:
        return not _sign_is_doubtful(figure, context, number), fit(number), is_exact(number)

    best = max(reversed(found), key=rank)
    if _sign_is_doubtful(figure, context, best):
        return Match(best, is_likely=False)
    best_fit, named = fit(best), best.labels & context.words
    rivals = [n for n in numbers if n not in quoted and fit(n) >= best_fit]
    if (statistics := _statistics(best)) and statistics <= context.words:
        # The words name this number's statistic, so they are not about another one.
        rivals = [rival for rival in rivals if _statistics(rival) <= context.words]
    is_mislabelled = any(rival.labels & context.words > named for rival in rivals)
    if len(numbers) <= FEW_NUMBERS and not is_mislabelled:
        return Match(best, is_likely=True)
    if best.value.is_integer() and is_exact(best) and not is_mislabelled:
        rivals = [rival for rival in rivals if rival.value.is_integer()]
    rivals = [rival for rival in rivals if not _contradicts(figure, context, rival)]
    chance = by_chance(figure, (size for rival in rivals for size in readings(figure, rival)))
    if not is_mislabelled:
        return Match(best, chance <= MAX_CHANCE)
    return Match(best, max(chance, figure.tolerance / (figure.size or 1)) <= MAX_CHANCE_MISLABELLED)
