"""PyTorch's tensors and modules. No gradient is touched, and a GPU sends only a sample."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.numpy import figures
from kaji_nb.notebook.values.adapters.tables import SAMPLE
from kaji_nb.notebook.values.kinds import Adapter, attempt
from kaji_nb.notebook.values.summaries import preview
from kaji_nb.notebook.values.text import listed

MAX_LAYERS = 60


class Tensor(Adapter):
    kind = "shaped"

    def schema(self, value: Any, room: int, columns: int) -> str:
        start = f"torch {type(value).__name__}, shape {tuple(value.shape)}, {value.dtype}, on {value.device}"
        return start + ", requires grad" * bool(value.requires_grad)

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield self.schema(value, room, 0)
        some = _some(value, SAMPLE)
        yield ("Of a sample: " if some.size < value.numel() else "") + figures(some, secrets)
        corner = value.detach()[(*[slice(1)] * (value.ndim - 2), *[slice(6)] * min(value.ndim, 2))]
        label = (
            "Values" if corner.numel() == value.numel() else f"First values, of shape {tuple(corner.shape)}"
        )
        yield f"{label}: {preview(corner.tolist(), room - 300, secrets, value.ndim + 1)}"

    def sample(self, value: Any, room: int) -> list[Any]:
        return [tuple(value.shape), _some(value, room)]


class Module(Adapter):
    kind = "object"

    def schema(self, value: Any, room: int, columns: int) -> str:
        sizes = [(attempt(each.numel, default=0), each.requires_grad) for each in value.parameters()]
        total, trainable = sum(size for size, _ in sizes), sum(size for size, learns in sizes if learns)
        start = f"torch module {type(value).__name__}, {total:,} parameters ({trainable:,} trainable), "
        start += "training" if value.training else "evaluating"
        layers = (f"{name} ({type(layer).__name__})" for name, layer in value._modules.items())
        return f"{start}, layers: {listed(layers, len(value._modules), room - len(start) - 10)}".removesuffix(
            ", layers: "
        )

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield self.schema(value, room // 4, 0)
        for name, layer in islice(value.named_modules(), MAX_LAYERS):
            is_torchs = type(layer).extra_repr.__module__.startswith("torch.")  # The user's own is not run.
            settings = layer.extra_repr() if is_torchs else ""
            if name or settings:
                yield secrets.mask(f"- {name or 'itself'}: {type(layer).__name__}({settings})")
        if (rest := sum(1 for _ in value.modules()) - MAX_LAYERS) > 0:
            yield f"{rest:,} more layers"


def _some(tensor: Any, most: int) -> Any:
    """Evenly spread values, as a numpy array."""
    flat = tensor.detach()
    places = flat.new_tensor(range(0, flat.numel(), flat.numel() // max(most, 1) | 1), dtype=int)
    some = flat.take(places).cpu()
    return (some.double() if some.is_floating_point() else some).numpy()


CLASSES = {"torch.Tensor": Tensor(), "torch.Module": Module()}
