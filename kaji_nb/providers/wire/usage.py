"""Token counts, however a server writes them."""

import re

from kaji_nb.events.extensions import Usage

_COUNT = re.compile(r"(\d{1,12})(\.0*)?")


def count(counts: object, *names: str) -> int | None:
    """The first of these that is a number, even one written as a string or a float."""
    if not isinstance(counts, dict):
        return None
    for name in names:
        if name in counts and (number := _COUNT.fullmatch(str(counts[name]))):
            return int(number[1])
    return None


def openai_usage(counts: object) -> Usage | None:
    """Usage in either of OpenAI's formats. Zeros throughout mean that the server does not count."""
    if not isinstance(counts, dict):
        return None
    input = count(counts, "prompt_tokens", "input_tokens")
    output = count(counts, "completion_tokens", "output_tokens")
    total = count(counts, "total_tokens")
    if input is None or (output is None and total is None) or not (input or output):
        return None
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
    read = count(details, "cached_tokens") or count(
        counts, "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens"
    )
    written = count(details, "cache_write_tokens") or count(counts, "cache_creation_input_tokens")
    cached = (read or 0) + (written or 0)
    if cached > input:  # A gateway has passed on Anthropic's count, which leaves the cached ones out.
        input += cached
    return Usage(
        input=input,
        output=max(output or 0, (total or 0) - input),  # Gemini's thinking is only in the total.
        cache_read=read or 0,
        cache_write=written or 0,
    )
