"""What has run in the kernel, as the record from which the origin of a name is told."""

from dataclasses import dataclass


@dataclass
class Code:
    """A cell of the user's, or an argument of a model's call."""

    source: str
    by_model: bool = False
    has_succeeded: bool = False
