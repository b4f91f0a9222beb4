"""Which tools may run at all, and which need approval first."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kaji_nb.core.errors import usage
from kaji_nb.events.models import Risk
from kaji_nb.runtime.tools import RISKS, Tool


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Both lists match a tool's name or its catalogue name, and `denied` prevails."""

    allowed: Collection[str] | None = None
    denied: Collection[str] = ()
    require_approval_for: Risk | None = "write"
    """A threshold: this risk and all above it. None asks for nothing."""

    def __post_init__(self) -> None:
        if self.require_approval_for not in (*RISKS, None):
            raise usage(f"{self.require_approval_for!r} is not a risk", f"Use one of {', '.join(RISKS)}.")
        for field in ("allowed", "denied"):
            if (given := getattr(self, field)) is None and field == "allowed":
                continue
            names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
            if not all(isinstance(name, str) for name in names):  # It would match nothing, and deny nothing.
                raise usage(f"`{field}` cannot be {given!r}", "List tools by name.")
            object.__setattr__(self, field, names)

    def permits(self, tool: Tool) -> bool:
        return not tool.is_among(self.denied) and (self.allowed is None or tool.is_among(self.allowed))

    def needs_approval(self, tool: Tool) -> bool:
        threshold = self.require_approval_for
        return threshold is not None and RISKS.index(tool.risk) >= RISKS.index(threshold)
