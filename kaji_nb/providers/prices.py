"""What a request cost and how long it may be, from the lists that ship with genai-prices."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from kaji_nb.events.extensions import Usage
from kaji_nb.providers.exchange import Model

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation, TieredPrices

_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{3})$")


def cost(model: Model, usage: Usage, served_by: str = "") -> float | None:
    """US dollars, or None if unknown. `served_by` is the model behind a deployment's or a router's name."""
    if (price := model.settings.price) is not None:
        return _rounded(_at_rates({kind: Decimal(str(rate)) for kind, rate in price.items()}, usage))
    if (listing := _listing_of(model, served_by)) is None:
        return None
    total = listed_cost(listing, usage)
    # A listing without rates, such as a router's, comes to 0. That is not a price.
    return _rounded(total) if total > 0 or listing[0].endswith(":free") else None


def listed_cost(listing: tuple[str, str], usage: Usage) -> Decimal:
    """What genai-prices would say, only sooner. `listing` is a model and its provider."""
    quote = _quote(listing, int(time.time() // 60))
    read = max(usage.input, usage.cache_read + usage.cache_write)
    rates = {"input": Decimal(0), "output": Decimal(0)}
    for kind in Usage.model_fields:
        if (rate := getattr(quote.model_price, f"{kind}_mtok")) is not None:
            rates[kind] = rate if isinstance(rate, Decimal) else _tier(rate, read)
    return _at_rates(rates, usage) + quote.total_price


def context_tokens(model: Model) -> int | None:
    listing = _listing_of(model)
    return None if listing is None else _quote(listing, int(time.time() // 60)).model.context_window


@lru_cache(maxsize=64)
def _quote(listing: tuple[str, str], minute: int) -> "PriceCalculation":
    """For a request of no tokens, so its total is the fee for each request. Rates can change by the hour."""
    import genai_prices

    return genai_prices.calc_price(genai_prices.Usage(), listing[0], provider_id=listing[1])


def _tier(rates: "TieredPrices", read: int) -> Decimal:
    return next((tier.price for tier in reversed(rates.tiers) if read > tier.start), rates.base)


def _listing_of(model: Model, served_by: str = "") -> tuple[str, str] | None:
    price_list = model.vendor.price_list or model.vendor.service
    names = (model.name, served_by)
    return _listing(names[::-1] if price_list == "azure" else names, price_list, model.endpoint.url)


@lru_cache(maxsize=256)
def _listing(names: tuple[str, ...], price_list: str, url: str) -> tuple[str, str] | None:
    """The list of whoever runs the server comes first. Behind a proxy, it is the vendor's."""
    import genai_prices

    nothing = genai_prices.Usage()
    for name in filter(None, (variant for full in names for variant in (full, _SNAPSHOT.sub("", full)))):
        with suppress(LookupError):
            return name, genai_prices.calc_price(nothing, name, provider_api_url=url).provider.id
        with suppress(LookupError):
            return name, genai_prices.calc_price(nothing, name, provider_id=price_list).provider.id
    return None


def _at_rates(rates: Mapping[str, Decimal], usage: Usage) -> Decimal:
    tokens = {
        "input": max(0, usage.input - usage.cache_read - usage.cache_write),
        "output": usage.output,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
    }
    total = sum(count * rates.get(kind, rates["input"]) for kind, count in tokens.items())
    return total / Decimal(1_000_000)


def _rounded(dollars: Decimal) -> float:
    return float(round(dollars, 10))
