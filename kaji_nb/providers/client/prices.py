"""What a request cost and how long it may be, from the lists that ship with genai-prices."""

import re
import time
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

from kaji_nb.events.extensions import Usage
from kaji_nb.events.pricing import Listing, at_rates, listed_cost, quote, rounded
from kaji_nb.providers.wire.base import Model

_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{3})$")
_MAKERS = {"claude": "anthropic", "gemini": "google", "gpt": "openai"}


def cost(model: Model, usage: Usage, served_by: str = "") -> float | None:
    """US dollars, or None if unknown. `served_by` is the model behind a deployment's or a router's name."""
    if (price := model.settings.price) is not None:
        return rounded(at_rates({kind: Decimal(str(rate)) for kind, rate in price.items()}, usage))
    if (listing := _listing_of(model, served_by)) is None:
        return None
    total = listed_cost(listing, usage, time.time())
    # A listing without rates, such as a router's, comes to 0. That is not a price.
    return rounded(total) if total > 0 or listing[0].endswith(":free") else None


def context_tokens(model: Model) -> int | None:
    listing = _listing_of(model)
    return None if listing is None else quote(listing, time.time()).model.context_window


def _listing_of(model: Model, served_by: str = "") -> Listing | None:
    price_list = model.vendor.price_list or model.vendor.service
    names = (served_by, model.name) if price_list == "azure" else (model.name, served_by)
    return _listing(names, price_list, model.endpoint.url)


@lru_cache(maxsize=256)
def _listing(names: tuple[str, ...], price_list: str, url: str) -> Listing | None:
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
