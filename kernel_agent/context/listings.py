"""Context windows and prices of well-known models, from the genai-prices package, offline."""

import hashlib
import importlib.util
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernel_agent.config import folders
from kernel_agent.config.models import LOCAL_PROVIDER, Endpoint, Price

_SELF_HOSTED = (LOCAL_PROVIDER, "ollama", "vllm", "lmstudio")
_LOCAL_URL = re.compile(r"https?://(localhost|[\d.]+|\[.*\]|[^./:]+)([:/]|$)")
# These are sold by their makers alone, so a proxy or an unlisted reseller serves the same thing.
_PROPRIETARY = re.compile(r"gpt-(?!oss)|chatgpt|codex|o\d|claude|gemini|grok|deepseek-(chat|reas)")
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


@dataclass(frozen=True)
class Listing:
    """A model's published context window and prices."""

    window: int | None = None
    tiers: tuple[tuple[int, Price], ...] = ()
    """Each price, after the number of input tokens above which it applies."""
    varies_by_hour: bool = False
    """Whether the price depends on the time of day, so that this must not be cached."""

    def price(self, input_tokens: int) -> Price | None:
        applying = [price for above, price in self.tiers if not above or input_tokens > above]
        return applying[-1] if applying else None


def look_up(endpoint: Endpoint) -> Listing:
    """Find the listing of an endpoint's model, which is empty if the model is unknown.

    The package takes a quarter of a second to load, so its answer is cached for the day.
    """
    maker_only = _PROPRIETARY.match(_bare_name(endpoint))
    if endpoint.provider in _SELF_HOSTED or (
        _LOCAL_URL.match(endpoint.base_url) and not maker_only
    ):
        return Listing()
    spec = importlib.util.find_spec("genai_prices")
    if spec is None or spec.origin is None:
        return Listing()
    now = datetime.now(UTC)
    stamp = f"{now.date()} {os.stat(spec.origin).st_mtime_ns}"
    key = hashlib.sha256(f"{endpoint.base_url} {endpoint.model}".encode()).hexdigest()[:16]
    file = folders.cache_dir() / "listings" / f"{key}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        cached = json.loads(file.read_bytes())[stamp]
        tiers = tuple((int(above), Price(**price)) for above, price in cached["tiers"])
        return Listing(cached["window"] and int(cached["window"]), tiers)
    listing = _from_package(endpoint, now)
    if not listing.varies_by_hour:
        _store(listing, file, stamp)
    return listing


def _store(listing: Listing, file: Path, stamp: str) -> None:
    tiers = [(above, price.model_dump()) for above, price in listing.tiers]
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({stamp: {"window": listing.window, "tiers": tiers}}))


def _bare_name(endpoint: Endpoint) -> str:
    return endpoint.model.rpartition("/")[2].lower()


def _from_package(endpoint: Endpoint, now: datetime) -> Listing:
    from genai_prices import data_snapshot, types

    find = data_snapshot.get_snapshot().find_provider_model
    queries: list[tuple[str, str | None]] = [(endpoint.model, endpoint.base_url)]
    if _PROPRIETARY.match(_bare_name(endpoint)):
        queries.append((_bare_name(endpoint), None))
    for name, url in queries:
        with suppress(LookupError):
            _, model = find(name, None, None, url)
            conditions = model.prices if isinstance(model.prices, list) else []
            hourly = any(isinstance(c.constraint, types.TimeOfDateConstraint) for c in conditions)
            return Listing(model.context_window, _tiers(model.get_prices(now)), hourly)
    return Listing()


def _tiers(prices: Any) -> tuple[tuple[int, Price], ...]:
    """Merge the package's tiers for each kind of token into one list of whole prices."""
    steps: dict[str, dict[int, float]] = {}
    for ours, theirs in _RATES.items():
        if (rate := getattr(prices, theirs)) is not None:
            higher = {tier.start: float(tier.price) for tier in getattr(rate, "tiers", ())}
            steps[ours] = {0: float(getattr(rate, "base", rate)), **higher}
    if "input" not in steps or "output" not in steps:
        return ()

    def price(above: int) -> Price:
        return Price(**{k: v[max(s for s in v if s <= above)] for k, v in steps.items()})

    starts = sorted({start for rates in steps.values() for start in rates})
    return tuple((start, price(start)) for start in starts)
