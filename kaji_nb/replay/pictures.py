"""Whether a picture shows something else than the recorded one, and is not only rendered differently."""

import base64
import io
from collections.abc import Iterable
from typing import Any

from kaji_nb.events.extensions import IMAGE_TYPES, OutputDisplayed
from kaji_nb.events.models import Event

GRID = (16, 12)
"""So coarse that a font, a resolution or a pixel's shift changes little."""
PLAINLY = 0.07
"""The share of the ink that has moved. Another font moves up to 0.05, and two bars that swap places 0.09."""


def pictures_differ(recorded: Iterable[Event], now: Iterable[Event]) -> bool:
    """A record that has lost its pictures, and a kernel without Pillow, have nothing to compare."""
    pairs = zip(_pictures(recorded), _pictures(now), strict=False)
    return any(then != new and ink_moved(then, new) > PLAINLY for then, new in pairs)


def ink_moved(first: str, second: str) -> float:
    """From 0 to 1, for two pictures in Base64."""
    try:
        pairs = list(zip(_ink(first), _ink(second), strict=True))
    except (ImportError, OSError, ValueError):
        return 0.0
    return sum(abs(a - b) for a, b in pairs) / (sum(a + b for a, b in pairs) or 1)


def _pictures(events: Iterable[Event]) -> list[str]:
    shown = {e.display_id or n: e.data for n, e in enumerate(events) if isinstance(e, OutputDisplayed)}
    found = (next((data[kind] for kind in IMAGE_TYPES if data.get(kind)), None) for data in shown.values())
    return [each for each in found if isinstance(each, str)]


def _ink(picture: str) -> bytes:
    from PIL import Image, ImageChops

    image: Any = Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    ink = ImageChops.difference(image, Image.new("RGB", image.size, image.getpixel((0, 0))))
    return bytes(ink.resize(GRID, Image.Resampling.BILINEAR).tobytes())
