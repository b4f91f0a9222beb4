"""The stylesheet, of which a saved card carries only the rules that it uses."""

import re
from functools import cache
from pathlib import Path

# The last two keep MathJax from typesetting prices.
ROOT_CLASSES = "kaji tex2jax_ignore mathjax_ignore"


def standalone(body: str) -> str:
    html = f'<div class="{ROOT_CLASSES}">{body}</div>'
    return f"<style>{styles_for(html)}</style>{html}"


def styles_for(html: str) -> str:
    used = {
        *re.findall(r"<(\w+)", html),
        *(f".{name}" for names in re.findall(r'class="([^"]*)"', html) for name in names.split()),
    }
    return "".join(rule for needs, rule in _rules() if any(need <= used for need in needs))


@cache
def asset(name: str) -> str:
    """A file of `widgets/`, which lies inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "widgets" if (package / "widgets").is_dir() else package.parent / "widgets"
    return (folder / name).read_text(encoding="utf-8")


@cache
def _rules() -> list[tuple[list[set[str]], str]]:
    """Each rule of the stylesheet, with the classes and tags that each of its selectors needs."""
    css = re.sub(
        r"\s*([{};,>]|:(?=\s))\s*", r"\1", re.sub(r"/\*.*?\*/", "", asset("card.css"), flags=re.DOTALL)
    )
    return [
        (
            [set(re.findall(r"\.[\w-]+|(?<=[ >])\w+", selector)) for selector in selectors.split(",")],
            f"{selectors}{{{body}}}",
        )
        for selectors, body in re.findall(r"\s*([^{}]+)\{([^}]*?);?\}", css)
    ]
