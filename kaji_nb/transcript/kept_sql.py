"""A query that the model ran, as the plain Python that gives the same table."""

import keyword
import re
from typing import Any

from kaji_nb.events.extensions import QueryRan


def query_code(arguments: dict[str, Any], ran: QueryRan) -> str | None:
    """None, if a record names as a variable what cannot be one."""
    connection, sql, into = (str(arguments.get(name) or "") for name in ("connection", "query", "into"))
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in (connection, into or "_")):
        return None
    imports = ["import pandas as pd"]
    if ran.library == "duckdb":
        imports, limit = [], f".limit({ran.limit})" if ran.limit else ""
        frame = f"{connection}.sql({_literal(sql)}){limit}.df()"
    else:
        if ran.library == "sqlalchemy" and "%" in sql:  # A driver would take it for a parameter.
            imports.append("import sqlalchemy")
            literal = _literal(re.sub(r"(?<![:\w\\]):(?=\w)", r"\\:", sql))
            literal = f"sqlalchemy.text({literal})"
        else:
            literal = _literal(sql)
        frame = f"pd.read_sql_query({literal}, {connection}{f', chunksize={ran.limit}' * bool(ran.limit)})"
        frame = f"next({frame})" if ran.limit else frame
    lines = [f"{into} = {frame}", f"{into}.head()"] if into else [frame]
    return "\n".join([*imports, *[""] * bool(imports), *lines])


def _literal(sql: str) -> str:
    is_plain = "\n" in sql and not re.search(r'"""|["\\]$|\\|[^\n\t -~]', sql)
    return f'"""{sql}"""' if is_plain else repr(sql)
