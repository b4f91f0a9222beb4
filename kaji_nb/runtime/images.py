"""Pictures of any kind, as a model takes them."""

import base64
import io
import os
import re
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.events.extensions import Image

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def to_image(source: object) -> Image:
    """From a path, bytes, a figure, or anything with `_repr_png_`, as a PIL image has."""
    if isinstance(source, str | os.PathLike):
        name, data = f"The file {source}", _read(Path(source))
    else:
        name = f"This {type(source).__name__} object"
        data = bytes(source) if isinstance(source, bytes | bytearray | memoryview) else rendered(source)
    if image := recognised(data):
        return image
    raise usage(
        f"{name} is not an image that models take",
        "Give a PNG, JPEG, GIF or WebP as a path or bytes, a PIL image, or a figure.",
    )


def recognised(data: bytes) -> Image | None:
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return Image(media_type=media_type, data=base64.b64encode(data).decode())
    return None


def rendered(value: Any) -> bytes:
    """The picture that `value` draws of itself. Empty, if it draws none."""
    if hasattr(type(value), "savefig"):
        value.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
        return buffer.getvalue()
    for method in ("_repr_png_", "_repr_jpeg_"):
        data = getattr(value, method)() if hasattr(type(value), method) else None
        if data := data[0] if isinstance(data, tuple) else data:
            return base64.b64decode(data) if isinstance(data, str) else bytes(data)
    return b""


def _read(path: Path) -> bytes:
    try:
        return path.expanduser().read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"The image {str(path)[:200]} cannot be read: {cause}"
        raise usage(message, "Give the path of a local file.") from None
