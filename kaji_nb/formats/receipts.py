"""A receipt: what a command such as `%kaji_undo` acted on. docs/reference/formats.md describes it."""

from typing import Any, Self

from pydantic import BaseModel, ValidationError

from kaji_nb.formats.records import RECEIPT, VERSIONS, Key, Place


class ActedOn(BaseModel, defer_build=True):
    """One turn that a command acted on."""

    id: str
    prompt: str = ""
    """Its start, by which a message names a turn that is gone."""
    overwrite: bool | None = None
    """Whether an undo may overwrite later changes, if the user has said."""


class Receipt(BaseModel, defer_build=True):
    session: str
    command: str
    place: Place
    turns: list[ActedOn]
    summary: str = ""
    """Of `%kaji_compact`: what the model wrote of those turns."""
    holds_results: bool = False
    """It was written from no results but those that the user released."""

    @classmethod
    def read(cls, entry: dict[str, Any]) -> Self | None:
        """None if it is damaged. Its command then acts as on its first run."""
        try:
            return cls.model_validate(entry)
        except ValidationError:
            return None

    @property
    def key(self) -> Key:
        return Key(self.session, self.command)

    def to_json(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return {"format": RECEIPT, "version": VERSIONS[RECEIPT], **fields}
