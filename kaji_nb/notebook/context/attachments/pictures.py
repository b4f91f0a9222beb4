"""Pictures in a format and of a size that models take. Pillow is used if it is there."""

import io
import re
from importlib.util import find_spec
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.events.extensions import Image
from kaji_nb.notebook.values.kinds import kind_of
from kaji_nb.runtime.images import recognised, rendered

MAX_SIDE = 2_000
MAX_SENT = 3_500_000
"""Bytes. In Base64 that is under 5 MB."""

_OTHER_FORMATS = re.compile(rb"II\*\0|MM\0\*|BM....\0\0\0\0|....ftyp(avif|hei[cx]|mif1)", re.DOTALL)
_TURNED = 0x0112  # The EXIF tag of a camera's orientation.


def is_picture(start: bytes) -> bool:
    return bool(recognised(start[:16]) or _OTHER_FORMATS.match(start))


def of_value(name: str, value: Any) -> Image | None:
    """None, if the value is no picture."""
    try:
        data = _drawn(value)
    except Exception as error:
        message = f"{name} cannot be drawn: {type(error).__name__}: {str(error)[:200]}"
        raise usage(message, "See whether it displays in a cell.") from None
    return fitted(name, data)[0] if is_picture(data) else None


def fitted(name: str, data: bytes) -> tuple[Image, list[str]]:
    """The image, and notes on what had to change."""
    image = recognised(data) if len(data) <= MAX_SENT else None
    if not find_spec("PIL"):
        if image is None:
            hint = "Attach a PNG or JPEG under 3.5 MB, or pip install pillow to have it converted."
            raise usage(f"The image {name} is too large, or in a format that models do not take", hint)
        return image, []
    try:
        return _with_pillow(data, image)
    except Exception as error:
        cause = "it is damaged, or Pillow lacks its format" if isinstance(error, OSError) else error
        raise usage(
            f"The image {name} cannot be read: {cause!s:.200}", "Save it again as a PNG or JPEG."
        ) from None


def _drawn(value: Any) -> bytes:
    kind = kind_of(value)
    if kind == "array" and value.dtype.hasobject and value.size and kind_of(value.flat[0]) == "axes":
        value, kind = value.flat[0], "axes"  # As plt.subplots returns them.
    if kind == "axes":
        return rendered(value.figure.figure)  # The second step leaves a subfigure.
    if kind == "image":
        return _encoded(value, "PNG")
    if type(value) is bytes:
        return value
    draws = hasattr(type(value), "savefig") or type(value).__module__ == "IPython.core.display"
    return rendered(value) if draws else b""


def _with_pillow(data: bytes, unchanged: Image | None) -> tuple[Image, list[str]]:
    from PIL import Image as Pillow
    from PIL import ImageOps

    with Pillow.open(io.BytesIO(data)) as opened:
        size, frames = opened.size, getattr(opened, "n_frames", 1)
        opened.draft(None, (MAX_SIDE, MAX_SIDE))
        opened.load()
        if unchanged and max(size) <= MAX_SIDE and frames == 1 and opened.getexif().get(_TURNED, 1) == 1:
            return unchanged, []
        picture = _in_8_bits(ImageOps.exif_transpose(opened))
        photo = opened.format in ("JPEG", "MPO")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    data = _encoded(picture, "JPEG" if photo else "PNG")
    image = recognised(data if len(data) <= MAX_SENT else _encoded(picture, "JPEG"))
    assert image
    notes = [f"scaled to {picture.width} × {picture.height}"] if max(size) > MAX_SIDE else []
    return image, notes + ([f"the first of {frames} frames"] if frames > 1 else [])


def _in_8_bits(picture: Any) -> Any:
    """Instruments write 16 bits or floats, which a plain conversion would clip to white."""
    if picture.mode[0] in "IF":
        picture = picture.convert("F")
        low, high = picture.getextrema()
        return picture.point(lambda level: (level - low) * (255 / ((high - low) or 1))).convert("L")
    return picture if picture.mode in ("L", "RGB", "RGBA") else picture.convert("RGBA")


def _encoded(picture: Any, format: str) -> bytes:
    picture = _in_8_bits(picture)
    if format == "JPEG" and picture.mode == "RGBA":
        from PIL import Image as Pillow

        picture = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture).convert("RGB")
    picture.save(buffer := io.BytesIO(), format, quality=80)
    return buffer.getvalue()
