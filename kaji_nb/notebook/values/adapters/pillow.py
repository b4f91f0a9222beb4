"""Pillow's images."""

from typing import Any

from kaji_nb.notebook.values.kinds import Adapter


class Image(Adapter):
    kind = "image"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"{type(value).__name__}, {value.width} × {value.height} pixels, {value.mode}"


CLASSES = {"PIL.Image": Image()}
