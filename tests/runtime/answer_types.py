"""Types that an answer may have, each with an answer as JSON and the value that it stands for."""

import datetime
import enum
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired

import pytest
from pydantic import BaseModel, Field, RootModel
from typing_extensions import TypedDict


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


@dataclass
class Point:
    x: int
    mood: Annotated[Mood, Field(description="How it feels")]


class Row(TypedDict):
    name: str
    note: NotRequired[str]


class Tree(BaseModel):
    value: int
    children: list["Tree"]


class Reading(BaseModel):
    value: float


class Score(BaseModel):
    stars: int = Field(ge=1, le=5)
    pattern: str | None = None


class Ceiling(BaseModel):
    top: float = math.inf


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
_TREE = Tree(value=1, children=[Tree(value=2, children=[])])

CASES = {
    "int": (int, '{"value": 123456789012345678901234567890}', 123456789012345678901234567890),
    "str": (str, '{"value": "a } b"}', "a } b"),
    "list": (list[int], '{"value": [1, 2]}', [1, 2]),
    "tuple": (tuple[int, str], '{"value": [1, "a"]}', (1, "a")),
    "set": (set[int], '{"value": [1]}', {1}),
    "dict": (dict[str, int], '{"value": {"value": 1}}', {"value": 1}),
    "any": (Any, '{"value": [null]}', [None]),
    "enum": (Mood, '{"value": "sad"}', Mood.SAD),
    "literal": (Literal["spam", "ham"], '{"value": "ham"}', "ham"),
    "optional": (int | None, '{"value": null}', None),
    "union": (Reading | list[str], '{"value": {"value": 2}}', Reading(value=2)),
    "tagged": (Pet, '{"value": {"kind": "dog"}}', Dog(kind="dog")),
    "date": (datetime.date, '{"value": "2024-02-29"}', datetime.date(2024, 2, 29)),
    "decimal": (Decimal, '{"value": "0.10000000000000000001"}', Decimal("0.10000000000000000001")),
    "dataclass": (Point, '{"x": 1, "mood": "glad"}', Point(1, Mood.GLAD)),
    "typed-dict": (Row, '{"name": "a"}', {"name": "a"}),
    "recursive": (Tree, _TREE.model_dump_json(), _TREE),
    "field-named-value": (Reading, '{"value": 1.5}', Reading(value=1.5)),
    "bounded": (Score, '{"stars": 5, "pattern": null}', Score(stars=5)),
    "infinite-default": (Ceiling, "{}", Ceiling()),
    "root-model": (RootModel[list[int]], '{"value": [1]}', RootModel[list[int]]([1])),
}
each_type = pytest.mark.parametrize("case", CASES)
