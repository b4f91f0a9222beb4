"""The secrets among the user's variables stay out of what a tool shows and returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kaji_nb.events.extensions import IMAGE_TYPES
from kaji_nb.notebook.tools.capture import replaced
from kaji_nb.notebook.values.secrets import Secrets
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import ToolContext


@contextmanager
def masking(context: ToolContext, secrets: Secrets) -> Iterator[None]:
    write, display = context.write, context.display

    def mask(value: Any) -> Any:
        return secrets.mask_known(value) if isinstance(value, str) else value

    def display_masked(bundle: dict[str, Any], display_id: str | None = None) -> None:
        display({kind: v if kind in IMAGE_TYPES else mask(v) for kind, v in bundle.items()}, display_id)

    with (
        replaced(context, "write", lambda text: write(mask(text))),
        replaced(context, "display", display_masked),
    ):
        yield


def masked(result: Any, secrets: Secrets) -> Any:
    """What the user's own tool returns is what they mean the model to have."""
    return (
        Verbatim(secrets.mask_known(result.text), result.is_error) if isinstance(result, Verbatim) else result
    )
