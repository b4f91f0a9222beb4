"""What a request cost and how long it may be, from the lists that ship with genai-prices."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

from kaji_nb.events.extensions import Usage
from kaji_nb.providers.exchange import Model

_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{3})$")


def cost(model: Model, usage: Usage, served_by: str = "") -> float | None:
    """US dollars, or None if unknown. `served_by` is the model behind a deployment's or a router's name."""
    if model.settings.price is not None:
        return _rounded(_at_own_price(model.settings.price, usage))
    if (listing := _listing_of(model, served_by)) is None:
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(usage.input, usage.cache_read + usage.cache_write),
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    total = genai_prices.calc_price(tokens, listing[0], provider_id=listing[1]).total_price
    # A listing without rates, such as a router's, comes to 0. That is not a price.
    return _rounded(total) if total > 0 or listing[0].endswith(":free") else None


def context_tokens(model: Model) -> int | None:
    if (listing := _listing_of(model)) is None:
        return None
    import genai_prices

    return genai_prices.calc_price(
        genai_prices.Usage(), listing[0], provider_id=listing[1]
    ).model.context_window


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


def _at_own_price(price: Mapping[str, float], usage: Usage) -> Decimal:
    tokens = {
        "input": max(0, usage.input - usage.cache_read - usage.cache_write),
        "output": usage.output,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
    }
    total = sum(count * Decimal(str(price.get(kind, price["input"]))) for kind, count in tokens.items())
    return total / Decimal(1_000_000)


def _rounded(dollars: Decimal) -> float:
    return float(round(dollars, 10))
