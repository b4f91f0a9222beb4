"""From tokens to US dollars, for live requests and for those in a log."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from kaji_nb.events.extensions import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation, TieredPrices

Listing = tuple[str, str]
"""A model and its provider, as genai-prices names them."""


def listed_cost(listing: Listing, usage: Usage, at: float) -> Decimal:
    """What genai-prices would say of a request at this time, only sooner."""
    quoted = quote(listing, at)
    read = max(usage.input, usage.cache_read + usage.cache_write)
    rates = {"input": Decimal(0), "output": Decimal(0)}
    for kind in Usage.model_fields:
        if (rate := getattr(quoted.model_price, f"{kind}_mtok")) is not None:
            rates[kind] = rate if isinstance(rate, Decimal) else _tier(rate, read)
    return at_rates(rates, usage) + quoted.total_price


def quote(listing: Listing, at: float) -> "PriceCalculation":
    """For a request of no tokens, so its total is the fee for each request."""
    return _quote(listing, int(at // 60))


def at_rates(rates: Mapping[str, Decimal], usage: Usage) -> Decimal:
    tokens = {
        "input": max(0, usage.input - usage.cache_read - usage.cache_write),
        "output": usage.output,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
    }
    total = sum(count * rates.get(kind, rates["input"]) for kind, count in tokens.items())
    return total / Decimal(1_000_000)


def rounded(dollars: Decimal) -> float:
    return float(round(dollars, 10))


@lru_cache(maxsize=64)
def _quote(listing: Listing, minute: int) -> "PriceCalculation":
    """Rates can change with the time of day."""
    import genai_prices

    when = datetime.fromtimestamp(60 * minute, UTC)
    return genai_prices.calc_price(
        genai_prices.Usage(), listing[0], provider_id=listing[1], genai_request_timestamp=when
    )


def _tier(rates: "TieredPrices", read: int) -> Decimal:
    return next((tier.price for tier in reversed(rates.tiers) if read > tier.start), rates.base)
