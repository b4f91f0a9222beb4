import sys
from types import SimpleNamespace

from kaji_nb.notebook.config.prompts import FULL, SMALL
from kaji_nb.notebook.tools.toolbox import BUILT_IN, Toolbox
from kaji_nb.runtime.tools import tool
from tests.notebook.tools.kit import effects, result, run, start, tell, turn
from tests.support.manual import each_edition, page
from tests.support.vendor import Call


def named(name):
    return tool(risk="read", name=name)(lambda: None)


def toolbox(**namespace):
    return Toolbox(SimpleNamespace(user_ns=namespace, user_ns_hidden={}), None)


def test_a_small_model_gets_only_run_python_and_the_users_tools():
    box = toolbox(mine=named("mine"))
    assert list(box.tools(SMALL)) == ["run_python", "mine"]
    assert {name: each.risk for name, each in box.tools(FULL).items()} == {
        "run_sql": "write",
        **dict.fromkeys(
            ["inspect_variable", "read_file", "list_files", "ask_user", "read_result", "read_cells", "mine"],
            "read",
        ),
        **dict.fromkeys(["run_python", "write_file", "edit_file"], "write"),
        "shell": "external_effect",
    }


def test_undo_goes_by_what_a_tool_declares_and_not_by_its_name():
    box = toolbox(mine=named("read_file"))
    complete = [name for name in [*box.tools(FULL), "unknown"] if box.undo_is_complete(name)]
    assert complete == [
        "inspect_variable",
        "list_files",
        "write_file",
        "edit_file",
        "ask_user",
        "read_result",
        "read_cells",
    ]


def test_a_new_built_in_tool_takes_one_module_and_one_line(monkeypatch):
    module = SimpleNamespace(tools=lambda toolbox, profile: [named("toy")])
    monkeypatch.setitem(sys.modules, "kaji_nb.notebook.tools.toy", module)
    monkeypatch.setattr("kaji_nb.notebook.tools.toolbox.BUILT_IN", (*BUILT_IN, "toy"))
    assert "toy" in toolbox().tools(FULL) and "toy" not in toolbox().tools(SMALL)


def test_the_latest_tool_of_a_name_wins_whichever_variable_holds_it():
    imported, first, second = named("t"), named("t"), named("t")
    box = toolbox(a=second, b=first)
    namespace = box.shell.user_ns
    assert box.tools(SMALL)["t"] is second
    namespace["backup"] = first
    assert box.tools(SMALL)["t"] is second
    namespace["c"] = imported
    assert box.tools(SMALL)["t"] is imported
    namespace.clear()
    namespace["_7"] = imported  # IPython's cache of outputs.
    assert "t" not in box.tools(SMALL)


def test_a_users_tool_is_there_on_the_next_turn_and_can_be_redefined(kernel, model):
    define = (
        "import threading\n@kaji_nb.tool(risk='read')\n{}def where():\n    print('looking')\n    return {}"
    )
    run(kernel, define.format("", "threading.current_thread().name"))
    cell = turn(kernel, model, Call("where"))
    assert "MainThread" in result(model) and "looking" not in result(model) and "looking" in cell.html
    run(kernel, define.format("async ", "'elsewhere'"))
    assert "elsewhere" in tell(kernel, model, Call("where"))
    run(kernel, "del where")
    assert "There is no tool named where" in tell(kernel, model, Call("where"))


def test_the_reading_tools_need_no_approval(kernel, model):
    (kernel.folder / "notes").mkdir()
    (kernel.folder / "notes/a.txt").write_text("hello")
    run(kernel, "prices = [17, 19]")
    for call, expected in [
        (Call("list_files", {"path": "notes"}), "notes/a.txt (5 bytes)"),
        (Call("read_file", {"path": "notes/a.txt"}), "hello"),
        (Call("read_file", {"path": "../a.txt"}), "outside the working directory"),
        (Call("inspect_variable", {"name": "prices"}), "17"),
    ]:
        turn(kernel, model, call, options="", allow_stdin=False)
        assert expected in result(model)


def test_an_approval_shows_the_diff_and_holds_only_for_that_file(kernel, model):
    (path := kernel.folder / "plan.txt").write_text("context line\nold\n")
    edit = Call("edit_file", {"path": "plan.txt", "old_text": "old", "new_text": "new"})
    cell = start(kernel, model, edit, edit, options="")
    first = kernel.question(cell)
    assert "context line" in cell.card and "+new" in cell.card
    path.write_text("the user's line\nold\n")
    kernel.click(cell, "approve")
    kernel.question(cell, after=first)
    assert "has changed since" in result(model) and path.read_text() == "the user's line\nold\n"
    kernel.click(cell, "approve", after=first)
    assert "+new" in kernel.finish(cell).text and path.read_text() == "the user's line\nnew\n"


@each_edition("tools", "how-to/tools.md")
def test_the_examples_in_the_docs(kernel, model, examples):
    for example in examples:
        run(kernel, example)
    assert "3" in tell(kernel, model, Call("restock", {"sku": "B-2", "count": 3}))
    assert effects(kernel) == "`stock` 1 → 2 items" and effects(kernel) in page("how-to/tools.md")
    run(kernel, "%kaji_undo")
    assert kernel.value("stock") == {"A-1": 4}


def test_a_tool_that_raises_stop_iteration_fails_its_call_and_does_not_hang(kernel, model):
    run(kernel, '@kaji_nb.tool(risk="read")\ndef first():\n    "The first row."\n    return next(iter([]))')
    assert "next(iter([]))" in turn(kernel, model, Call("first")).text
