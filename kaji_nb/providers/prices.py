"""What a request cost and how long it may be, from the lists that ship with genai-prices."""

import re
import time
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

from kaji_nb.events.extensions import Usage
from kaji_nb.events.pricing import Listing, at_rates, listed_cost, quote, rounded
from kaji_nb.providers.exchange import Model

_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{3})$")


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
    names = (model.name, served_by)
    return _listing(names[::-1] if price_list == "azure" else names, price_list, model.endpoint.url)


@lru_cache(maxsize=256)
def _listing(names: tuple[str, ...], price_list: str, url: str) -> Listing | None:
    """The list of whoever runs the server comes first. Behind a proxy, it is the vendor's."""
    import genai_prices

    nothing = genai_prices.Usage()
    for name in filter(None, (variant for full in names for variant in (full, _SNAPSHOT.sub("", full)))):
        with suppress(LookupError):
            return name, genai_prices.calc_price(nothing, name, provider_api_url=url).provider.id
        with suppress(LookupError):
            return name, genai_prices.calc_price(nothing, name, provider_id=price_list).provider.id
    return None
