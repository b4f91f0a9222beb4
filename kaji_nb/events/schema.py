"""The JSON Schema of a stored event. `python -m kaji_nb.events.schema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from kaji_nb.events.parsing import EVENT_TYPES, envelope


class Untitled(GenerateJsonSchema):
    """A field's title only repeats its name."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    models = list(EVENT_TYPES.values())
    references, schema = models_json_schema([(m, "validation") for m in models], schema_generator=Untitled)
    for model in models:
        definition = schema["$defs"][model.__name__]
        definition["required"] = [*envelope(model), "sequence", *definition.get("required", [])]
        for name in ("id", "timestamp", "session_id", "turn_id", "sequence"):
            del definition["properties"][name]["default"]
        definition["properties"].update(
            turn_id={"type": "string"}, sequence={"type": "integer", "minimum": 1}
        )
    return {
        "$schema": Untitled.schema_dialect,
        "title": "A stored kaji-nb event, version 1.0",
        "oneOf": list(references.values()),
        **schema,
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
