"""Finding installed tool packs."""

from collections.abc import Iterable
from importlib.metadata import entry_points

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.integrations.pack import Integration
from kaji_nb.runtime.tools import Tool, ToolRegistry

GROUP = "kaji_nb.integrations"


def installed() -> list[str]:
    """Listing imports none of them."""
    return sorted(entry_points(group=GROUP).names)


def find(name: str) -> Integration:
    """An entry point names an `Integration`, or a function without arguments that makes one."""
    points = list({point.value: point for point in entry_points(group=GROUP, name=name)}.values())
    if not points:
        hint = f"Install its package, or use one of: {', '.join(installed())}."
        raise usage(f"No tool pack is named {name!r}", hint)
    if len(points) > 1:
        message = f"Several tool packs are named {name!r}: {', '.join(point.value for point in points)}"
        raise usage(message, "Uninstall one, or import the one that you mean.")
    try:
        target = points[0].load()
        pack = target() if callable(target) and not isinstance(target, Tool) else target
    except KajiError:
        raise
    except Exception as error:
        raise _broken(name, f"{type(error).__name__}: {error}") from error
    if not isinstance(pack, Integration):
        raise _broken(name, f"{points[0].value} is a {type(pack).__name__}, not an Integration")
    return pack


def gather(tools: Iterable[Tool | Integration | str]) -> ToolRegistry:
    """Tools, packs, and the names of installed packs, as one set."""
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise usage("`tools` is not a list", "Write tools=[...].")
    registry = ToolRegistry()
    for item in tools:
        item = find(item) if isinstance(item, str) else item
        if isinstance(item, Integration):
            item.register(registry)
        else:
            registry.add(item)
    return registry


def _broken(name: str, cause: str) -> KajiError:
    message = f"The tool pack {name!r} cannot be loaded: {cause}"
    return KajiError("INTEGRATION_ABI_MISMATCH", message, hint="Upgrade or reinstall its package.")
