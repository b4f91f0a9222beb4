"""`run_sql`: one query that only reads, on a connection of the user's."""

import keyword
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from kaji_nb.core.text import clip, suggest
from kaji_nb.events.extensions import QueryRan
from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.values.adapters.databases import Database
from kaji_nb.notebook.values.kinds import adapter_of, kind_of
from kaji_nb.notebook.values.namespace import all_variables
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Preview, Tool, ToolContext, ToolError, ToolTraits, tool

MAX_ROWS = 200
MAX_PROBLEM = 2_000

_CAN_WRITE = (
    "This database cannot be held to reading. The query is rolled back, but read it for what it may do."
)


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    shell = toolbox.shell

    def preview(arguments: dict[str, Any]) -> Preview:
        value, database = _connection(shell, arguments["connection"])
        _check_name(shell, into := arguments.get("into"))
        warnings = [_CAN_WRITE] * (not database.can_only_read(value))
        warnings += [f"It replaces the variable `{into}`."] * (into in shell.user_ns)
        return Preview(warning=" ".join(warnings))

    @ToolTraits(preview=preview, needs="database").declare
    @tool(risk="write")
    def run_sql(context: ToolContext, connection: str, query: str, into: str | None = None) -> Verbatim:
        """Run one SQL query that only reads, in the dialect of that database. The user sees the result as a
        table. You get 200 rows at most, so aggregate in SQL, and give the rows an order with ORDER BY.

        Args:
            connection: The bare name of the variable that holds the connection or engine.
            into: A variable to hold all of the rows, as a pandas DataFrame. You then get the first five.
        """
        value, database = _connection(shell, connection)
        _check_name(shell, into)
        pandas = import_module("pandas") if find_spec("pandas") else None
        if into and not pandas:
            raise ToolError("`into` needs pandas, which is not installed.")
        try:
            answer = database.query(value, query, None if into else MAX_ROWS + 1, pandas, shell.user_ns)
        except Exception as error:
            toolbox.capture.error(clip(database.problem(value, error), MAX_PROBLEM))
            return Verbatim(toolbox.capture.text().strip(), is_error=True)
        size = len(answer.table if pandas else answer.table[1])
        is_cut = not into and size > MAX_ROWS
        context._output.log(QueryRan, library=database.library, limit=MAX_ROWS if is_cut else None)
        if into:
            shell.user_ns[into] = answer.table
        if pandas:
            toolbox.capture.show(answer.table.head(5 if into else MAX_ROWS))
        else:
            columns, rows = answer.table
            toolbox.capture.write(
                "".join(" | ".join(map(str, r)) + "\n" for r in [columns, *rows[:MAX_ROWS]])
            )
        remarks = [answer.remark, f"`{into}` holds all rows: {size:,}." if into else ""]
        remarks += [f"Only the first {MAX_ROWS} rows were fetched. `into` fetches all."] * is_cut
        toolbox.capture.write("".join(f"[{remark}]\n" for remark in remarks if remark))
        return Verbatim(toolbox.capture.text().strip())

    return [run_sql]


def _connection(shell: Any, name: str) -> tuple[Any, Database]:
    variables = all_variables(shell)
    if isinstance(database := adapter_of(value := variables.get(name)), Database):
        return value, database
    names = [name for name, value in variables.items() if kind_of(value) == "database"]
    raise ToolError(f"No variable {name[:80]} holds a database connection. {suggest(name, names)}")


def _check_name(shell: Any, into: str | None) -> None:
    if into and (not into.isidentifier() or keyword.iskeyword(into)):
        raise ToolError(f"{into[:80]!r} cannot be the name of a variable.")
    if into and kind_of(shell.user_ns.get(into)) == "database":
        raise ToolError(f"{into} holds a connection. Choose another name for the rows.")
