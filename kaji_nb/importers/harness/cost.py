"""A log has tokens but no prices, so cost is estimated from the lists that ship with genai-prices."""

from functools import lru_cache

from kaji_nb.events.extensions import Usage
from kaji_nb.events.pricing import Listing, listed_cost, rounded


def list_price(provider: str, model: str, usage: Usage, at: float) -> float | None:
    """Prices depend on the day and the hour, so a request without a time has none."""
    listing = _listing(provider.removesuffix("-official") or None, model) if at and model else None
    return (rounded(listed_cost(listing, usage, at)) or None) if listing else None


@lru_cache(maxsize=256)
def _listing(vendor: str | None, model: str) -> Listing | None:
    import genai_prices

    try:
        return model, genai_prices.calc_price(genai_prices.Usage(), model, provider_id=vendor).provider.id
    except LookupError:
        return None
