"""What a request costs, from a model's prices."""

from dataclasses import dataclass
from typing import Self

from kernel_agent.config.models import Price
from kernel_agent.messages import Usage

_INSTRUCTION = 250
"""Tokens in the message that asks for a summary or a verdict."""


@dataclass(frozen=True)
class Rates:
    """US dollars for one token."""

    input: float
    output: float
    cached: float
    fresh: float
    """Input that the next request will find in the cache."""

    @classmethod
    def of(cls, price: Price) -> Self:
        rates = (price.input, price.output, price.cached, price.cache_write)
        return cls(*((price.input if rate is None else rate) / 1e6 for rate in rates))

    @classmethod
    def assumed(cls, price: Price | None) -> Self:
        """Return the rates to decide by. For a free or unpriced model they are typical ratios."""
        return cls.of(price if price and price.input else Price(input=1, output=5, cached=0.1))

    def cost(self, usage: Usage) -> float:
        plain = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        return (
            plain * self.input
            + usage.cached_tokens * self.cached
            + usage.cache_write_tokens * self.fresh
            + usage.output_tokens * self.output
        )

    def aside(self, context: float, answer: float, *, cached: bool = True) -> float:
        """Return the cost of one extra request, such as for a summary or a verdict."""
        read = context * (self.cached if cached else self.fresh)
        return read + _INSTRUCTION * self.fresh + answer * self.output
