"""From tokens to US dollars, for live requests and for those in a log."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from kaji_nb.events.extensions import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation, TieredPrices

Listing = tuple[str, str]
"""A model and its provider, as genai-prices names them."""
_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{3})$")
_MAKERS = {"claude": "anthropic", "gemini": "google", "gpt": "openai"}


@lru_cache(maxsize=256)
def find_listing(names: tuple[str, ...], price_list: str, url: str) -> Listing | None:
    """The list of whoever runs the server comes first. Behind a gateway, it is the model's maker's."""
    import genai_prices

    nothing = genai_prices.Usage()
    for full in filter(None, names):
        bare = full.rpartition("/")[2]
        for name in dict.fromkeys((full, _SNAPSHOT.sub("", full), bare, _SNAPSHOT.sub("", bare))):
            with suppress(LookupError):
                return name, genai_prices.calc_price(nothing, name, provider_api_url=url).provider.id
            if seller := _seller(name, price_list):
                with suppress(LookupError):
                    return name, genai_prices.calc_price(nothing, name, provider_id=seller).provider.id
    return None


def _seller(name: str, price_list: str) -> str:
    """These two lists go with a wire format that anyone may speak, so they say nothing of the model."""
    if price_list not in ("openai", "anthropic"):
        return price_list
    if name.startswith("gpt-oss"):  # Its weights are open, so whoever hosts it sets the price.
        return ""
    return next((maker for start, maker in _MAKERS.items() if name.startswith(start)), price_list)


def listed_cost(listing: Listing, usage: Usage, at: float) -> Decimal:
    """What genai-prices would say at this time, only sooner: `map` and logs ask for each request."""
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
