"""Explain a figure as a difference, ratio or share of two sourced figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from kernel_agent.export.sources.chance import by_chance, rounds_to
from kernel_agent.export.sources.figures import Figure
from kernel_agent.export.sources.wording import Context

MAX_CHANCE = 0.1
MAX_OPERANDS = 12


@dataclass(frozen=True)
class Operand:
    """A sourced figure, as it is written and as exactly as it is known."""

    text: str
    value: float
    cell_id: str | None
    """None if the person gave it."""
    percent: bool = False


@dataclass(frozen=True)
class Derivation:
    """One calculation on two operands."""

    expression: str
    operands: tuple[Operand, Operand]
    value: float
    is_change: bool = False
    """Whether its sign tells a rise from a fall, going from the second operand to the first."""


def _calculations(figure: Figure, context: Context, a: Operand, b: Operand) -> Iterator[Derivation]:
    """What two operands give, in the figure's unit."""
    if a.percent != b.percent:
        return
    if figure.percent == a.percent:
        yield Derivation(f"{a.text} − {b.text}", (a, b), a.value - b.value, is_change=True)
    if not b.value:
        return
    unit = 100 if figure.percent else 1
    # Many a ratio rounds to 2 or 3, so a small whole number is one only if the text says so.
    if figure.percent or figure.tolerance <= figure.size / 20 or context.words & {"time", "x"}:
        yield Derivation(f"{a.text} / {b.text}", (a, b), a.value / b.value * unit)
    if figure.percent:
        change = (a.value / b.value - 1) * unit
        yield Derivation(f"{a.text} / {b.text} − 1", (a, b), change, is_change=True)
        if a.value > 0 and b.value > 0 and not a.percent:
            share = a.value / (a.value + b.value) * unit
            yield Derivation(f"{a.text} / ({a.text} + {b.text})", (a, b), share)


def derive(figure: Figure, context: Context, operands: Sequence[Operand]) -> Derivation | None:
    """A calculation that gives the figure, unless so many are possible that one would by chance."""
    if len(operands) > MAX_OPERANDS:
        return None
    every = [
        each for a, b in permutations(operands, 2) for each in _calculations(figure, context, a, b)
    ]
    sizes = [abs(each.value) / figure.scale for each in every]
    if by_chance(figure, sizes) > MAX_CHANCE:
        return None
    sign = figure.sign or context.direction
    fitting = [
        each
        for each, size in zip(every, sizes, strict=True)
        if rounds_to(figure, size) and (each.value * sign >= 0 or not (each.is_change or sign < 0))
    ]
    return max(fitting, key=lambda each: each.value >= 0, default=None)
