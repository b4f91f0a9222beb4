"""`run_python`: a model's code, run like a cell of the user's, but outside `In`, `Out` and `_`."""

import ast
import builtins
import inspect
import linecache
import zlib
from collections.abc import Callable
from functools import partial
from traceback import extract_tb
from typing import Annotated, Any

from pydantic import Field

from kaji_nb.core.text import as_printed, cut_middle
from kaji_nb.notebook.config.prompts import SMALL, Profile
from kaji_nb.notebook.context.code import names_file
from kaji_nb.notebook.kernel.tracebacks import MODEL_CODE, short_traceback
from kaji_nb.notebook.tools.awaiting import OTHER_LOOP, Awaiter, is_other_loop
from kaji_nb.notebook.tools.capture import Capture, replaced
from kaji_nb.notebook.tools.hints import hint_for, with_values
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.runtime.guidance import PYTHON, guided
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, ToolTraits, tool

MAX_TRACEBACK = 10_000
_WHOLE = "__kaji_whole__"
_EXITED = "SystemExit: the code stopped here. The kernel is still running."

Title = Annotated[str, Field(description="What this step does, in two to six words, for the user.")]
Code = Annotated[str, Field(json_schema_extra={**PYTHON})]


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    def run_titled(code: str, title: Title = "") -> Verbatim:
        return _run(toolbox, code)

    def run_for_small_model(code: Code, context: ToolContext) -> Verbatim:
        with toolbox.capture.warnings_unread():  # It would answer a warning, and not the question.
            return _run(toolbox, code, partial(_hint, toolbox, context.session_id, code))

    declare = tool(risk="write", name="run_python", description=profile.run_python)
    return [ToolTraits(undo="code").declare(declare(run_for_small_model if profile is SMALL else run_titled))]


def _hint(toolbox: Toolbox, session: str, code: str, error: BaseException) -> str:
    """None for a missing file that the user asked for and never read: another try would use other data."""
    if isinstance(error, FileNotFoundError) and not toolbox.has_named(file := str(error.filename)):
        prompts = (message.content for message in toolbox.history(session).messages if message.role == "user")
        if any(names_file(prompt, file) for prompt in prompts):
            return ""
    return hint_for(toolbox.shell, code, error)


def _run(toolbox: Toolbox, code: str, guide: Callable[[BaseException], str] | None = None) -> Verbatim:
    """Code that fails is an ordinary result, which the model can learn from."""
    shell, capture = toolbox.shell, toolbox.capture
    problem, stopped_at, hint = "", None, ""
    # Once `for _ in …` has set `_`, IPython stops keeping the last output there.
    with (
        shell.builtin_trap,
        replaced(shell.user_ns, "_", shell.user_ns.get("_", "")),
        replaced(builtins, _WHOLE, capture.whole),
    ):
        try:
            _execute(shell, code, capture, toolbox.awaiter)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            exited = isinstance(error, SystemExit)
            problem = _EXITED if exited else cut_middle(short_traceback(shell, error), MAX_TRACEBACK)
            problem += f"\n{OTHER_LOOP}" if is_other_loop(error) else ""
            stopped_at = _position(error)
            hint = guide(error) if guide else ""
    capture.flush_figures()
    if problem:
        capture.error(problem, stopped_at)
    text = as_printed(capture.text())
    if guide:
        text = guided(text, "", hint) if problem else with_values(shell, code, text)
    return Verbatim(text or "(no output)", is_error=bool(problem))


def _position(error: BaseException) -> list[int] | None:
    """The line and the column at which the code's own top level stopped. What came before can be kept."""
    frames = (frame for frame in extract_tb(error.__traceback__) if frame.filename.startswith(MODEL_CODE))
    top = next(frames, None)
    return [top.lineno, top.colno] if top and top.lineno and top.colno is not None else None


def _print_frames_whole(module: ast.Module) -> None:
    """Only what goes straight to `print` changes, so `str(df)` and code that runs later are as in a cell."""

    def whole(value: ast.expr) -> ast.expr:
        call = ast.copy_location(ast.Call(ast.Name(_WHOLE, ast.Load()), [value], []), value)
        ast.copy_location(call.func, value)
        return call

    for each in _run_now(module):
        match each:
            case ast.Call(ast.Name("print"), args, keywords) if all(
                k.arg in ("sep", "end") for k in keywords
            ):
                for field in (part for arg in args if isinstance(arg, ast.JoinedStr) for part in arg.values):
                    if (
                        isinstance(field, ast.FormattedValue)
                        and field.conversion < 0
                        and not field.format_spec
                    ):
                        field.value = whole(field.value)
                each.args = [arg if isinstance(arg, ast.Starred) else whole(arg) for arg in args]


def _run_now(module: ast.AST) -> list[ast.AST]:
    nodes = [module]
    for node in nodes:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.GeneratorExp):
            nodes += ast.iter_child_nodes(node)
    return nodes


def _execute(shell: Any, code: str, capture: Capture, awaiter: Awaiter) -> None:
    source = shell.transform_cell(code)
    name = f"{MODEL_CODE}{zlib.crc32(source.encode()):08x}>"  # The same on every run, as a replay needs.
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    module = ast.parse(source, name)
    _print_frames_whole(module)
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    flags = shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    steps = [compile(module, name, "exec", flags, dont_inherit=True)]
    if isinstance(last, ast.Expr):
        steps.append(compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True))
    for step in steps:
        value = eval(step, shell.user_global_ns, shell.user_ns)
        if step.co_flags & inspect.CO_COROUTINE:
            value = awaiter.run(value)
    if last and not _is_silenced(last, source):
        capture.show(value)


def _is_silenced(last: ast.stmt, source: str) -> bool:
    """By a semicolon after it. Its columns count bytes."""
    line = source.encode().splitlines()[(last.end_lineno or last.lineno) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")
