"""A log has tokens but no prices, so cost is estimated from the lists that ship with genai-prices."""

from datetime import UTC, datetime
from functools import lru_cache

from kaji_nb.events.extensions import Usage


def list_price(provider: str, model: str, usage: Usage, at: float) -> float | None:
    """Prices depend on the day and the hour, so a request without a time has none."""
    vendor = provider.removesuffix("-official") or None
    if not (at and model and _is_listed(vendor, model)):
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    when = datetime.fromtimestamp(at, UTC)
    price = genai_prices.calc_price(tokens, model, provider_id=vendor, genai_request_timestamp=when)
    return float(round(price.total_price, 10)) or None


@lru_cache(maxsize=256)
def _is_listed(vendor: str | None, model: str) -> bool:
    import genai_prices

    try:
        genai_prices.calc_price(genai_prices.Usage(), model, provider_id=vendor)
    except LookupError:
        return False
    return True
