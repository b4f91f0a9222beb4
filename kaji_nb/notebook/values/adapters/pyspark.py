"""Spark's frames. Their types come from the query's plan, so no job starts."""

from typing import Any

from kaji_nb.notebook.values.adapters.tables import with_columns
from kaji_nb.notebook.values.kinds import Adapter


class Frame(Adapter):
    kind = "lazy"

    def schema(self, value: Any, room: int, columns: int) -> str:
        types = value.dtypes
        pairs = types if type(types) is list else list(types.items())  # The latter is pandas on Spark.
        return with_columns(f"Spark {type(value).__name__}, not computed,", pairs[:columns], len(pairs), room)


CLASSES = {"pyspark.DataFrame": Frame()}
