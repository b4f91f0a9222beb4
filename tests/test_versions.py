"""kaji-nb on the packages that hosted notebooks pin, and on the lowest versions that it declares."""

import json
import os
import site
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from playwright.sync_api import expect
from uv import find_uv_bin

from tests.cli.kit import read, write
from tests.support.book import python
from tests.support.kernel import fresh, start_kernel
from tests.support.page import StandInPage, insert

ROOT = Path(__file__).parent.parent
pytestmark = [
    pytest.mark.extended,
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("versions"),
    pytest.mark.skipif(sys.version_info >= (3, 14), reason="These versions need Python 3.13 or older"),
]

# From the lists of 2026 in googlecolab/backend-info. Kaggle's image builds on an earlier one of Colab's.
_BOTH = """
    anywidget==0.9.21 debugpy==1.8.15 ipykernel==6.17.1 ipython==7.34.0 jupyter-client==7.4.9
    jupyter-core==5.9.1 jupyter-server==2.14.0 markdown-it-py==4.0.0 matplotlib-inline==0.2.1
    nbclient==0.10.4 nbformat==5.10.4 nest-asyncio==1.6.0 notebook==6.5.7 opentelemetry-api==1.38.0
    platformdirs==4.9.2 prompt-toolkit==3.0.52 psutil==5.9.5 pygments==2.19.2 pyzmq==26.2.1 requests==2.32.4
    tornado==6.5.1 tqdm==4.67.3 traitlets==5.7.1 typing-extensions==4.15.0
"""
PINS = {
    "colab": f"{_BOTH} anyio==4.14.2 ipywidgets==7.7.1 pydantic==2.13.4".split(),
    "kaggle": f"{_BOTH} anyio==4.13.0 ipywidgets==8.1.5 pydantic==2.12.3".split(),
}
SMOKE = [
    "tests/events/test_canonical.py",
    "tests/notebook/context/test_documents.py",
    *(
        f"tests/providers/test_{name}.py"
        for name in ("cost", "credentials", "network", "services", "transport")
    ),
    *(f"tests/runtime/test_{name}.py" for name in ("portal", "telemetry", "tools")),
    *(f"tests/transcript/test_{name}.py" for name in ("markdown", "safety")),
]
"""They use dependencies in ways that a plain turn does not."""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A host's pins with kaji-nb installed over them, or else kaji-nb with the lowest that it allows."""

    def __init__(self, name, folder):
        self.python = folder / "bin/python"
        run(find_uv_bin(), "venv", "--python", sys.executable, folder)
        if name in PINS:
            self._pip("install", *PINS[name])
            self.before = self.versions()
            self._pip("install", ROOT)
        else:
            beside = "ipykernel==6.17.1", "opentelemetry-sdk>=1.30"  # The SDK must match the API.
            self._pip("install", "--resolution", "lowest-direct", ROOT, *beside)

    def versions(self):
        listed = json.loads(self._pip("list", "--format", "json"))
        return {canonicalize_name(each["name"]): Version(each["version"]) for each in listed}

    def _pip(self, *arguments):
        return run(find_uv_bin(), "pip", *arguments, "--python", self.python)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return cache(lambda name: Environment(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module", params=[*PINS, "lowest"])
def running_kernel(request, environment, running_vendor, tmp_path_factory):
    variables = {**running_vendor.env, "KAJI_MODEL": "openai-chat:gpt-5.4-mini", "PYTHONPATH": ""}
    folder, python = tmp_path_factory.mktemp("kernel"), environment(request.param).python
    with start_kernel(variables, folder, python) as kernel:
        kernel.folder, kernel.python = folder, python
        assert kernel.value("__import__('IPython').__version__") == "7.34.0"
        yield kernel


@pytest.fixture
def kernel(running_kernel, model):
    with fresh(running_kernel) as kernel:
        yield kernel


@pytest.mark.parametrize("host", PINS)
def test_installing_moves_none_of_a_hosts_packages(host, environment):
    before, after = environment(host).before, environment(host).versions()
    assert "kaji-nb" in after and {name: after.get(name) for name in before} == before


def test_the_lowest_versions_can_be_installed_together(environment):
    installed = environment("lowest").versions()
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = {each.name: Version(next(iter(each.specifier)).version) for each in map(Requirement, declared)}
    assert {name: installed[canonicalize_name(name)] for name in floors} == floors


def test_the_lowest_versions_pass_a_selection_of_tests(environment, tmp_path):
    """The tests' own tools come from this environment, behind the packages of that one."""
    behind = f"import sys; sys.path += {site.getsitepackages()}; import pytest; sys.exit(pytest.main())"
    options = ["-xq", "-p", "no:cacheprovider", "-m", "not slow and not extended", "--basetemp", tmp_path]
    options += ["-p", "anyio", "-p", "timeout", "-p", "xdist"]
    options += ["-k", "not the_card_says"]  # It asks for ipykernel 7.
    variables = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run(environment("lowest").python, "-c", behind, *options, *SMOKE, cwd=ROOT, env=variables)


def test_the_card_works_in_a_page_with_kaggles_widget_extensions(environment, lab, model, tmp_path):
    kaggle = environment("kaggle").python
    model.answer(python("a = 6 * 7"))
    model.answer("It is **set**.")
    variables = {**model.env, "KAJI_MODEL": "openai-chat:gpt-5.4-mini"}
    with lab.beside(tmp_path, {**variables, "JUPYTER_PATH": str(kaggle.parents[1] / "share/jupyter")}) as old:
        old.add_kernel("kaggle", kaggle, {"PYTHONPATH": ""})
        with old.notebook("%load_ext kaji_nb", "%%kaji\nSet it", "print(a)", kernel="kaggle") as notebook:
            notebook.run_all()
            notebook.button("Approve").click()
            expect(notebook.output(2)).to_contain_text("42")
            expect(notebook.output(1).locator("strong")).to_have_text("set")


def test_a_turn_is_approved_undone_and_replayed(book):
    book.add("n = 20")
    book.add("%%kaji\nAdd", python("a = n + 1\na"), "It is **21**.", clicks=["approve"])
    assert (
        "<strong>21</strong>" in book.last.html and book.model.requests[-1]["messages"][-1]["content"] == "21"
    )

    book.reopen()
    assert "Replayed" in book.run_all()[-1].text and not book.model.requests
    assert book.kernel.value("a") == 21

    book.add("%%kaji\nSpoil", python("n = 0"), "Done.", clicks=["approve"])
    assert book.kernel.value("n") == 0
    assert "Restored `n`" in book.kernel.run("%kaji_undo").text
    assert book.kernel.value("n") == 20


def test_without_the_widget_an_approval_is_typed(book):
    book.kernel.hide_widgets()
    book.add("%%kaji\nSet", python("import asyncio\nawait asyncio.sleep(0)\na = 1\na;"), "Set.", typed="y")
    assert book.kernel.value("a") == 1
    assert book.model.requests[-1]["messages"][-1]["content"] == "(no output)"


def test_stop_ends_a_turn_that_waits(book):
    book.add("%%kaji\nSet", python("a = 1"), clicks=["stop"])
    assert "Stopped" in book.last.error and not book.kernel.value("'a' in globals()")


def test_a_failing_cell_shows_its_own_error_and_the_model_learns_its_count(book):
    book.add("def half(n):\n    return n / 0")
    count = book.last.reply["execution_count"]
    book.add("half(1)")
    assert [output.get("ename") for output in book.last.outputs] == ["ZeroDivisionError"]
    book.add("%kaji_fix", "Divide by 2.")
    assert f"Cell In[{count}]" in book.sent and "return n / 0" in book.sent


def test_colabs_cell_ids_are_known_and_its_page_is_not_asked_for_cells(book):
    book.kernel.is_colab = True
    edited = book.add("first_draft = 1")
    edited.source = "second_draft = 2"
    book.run(edited)
    prompt = book.add("%%kaji\nHello?", "One.")
    ran = book.sent.partition("Cells that the user ran")[2]
    assert "second_draft = 2" in ran and "first_draft = 1" not in ran
    assert "kaji.cells" not in [each["content"]["target_name"] for each in book.last.sent("comm_open")]
    assert "Two." in book.run(prompt, "Two.").text and "One." not in book.sent


def test_a_written_cell_runs_with_its_own_count(kernel, model):
    sheet = StandInPage(kernel, model)
    code = "import asyncio\nawait asyncio.sleep(0)\n6 * 7"
    widget = "import ipywidgets\nwith ipywidgets.Output():\n    print('in the widget')"
    ask = sheet.add("%%kaji --write --allow write\nDo it.")
    ran = sheet.run(ask, insert(code), insert(widget), insert("1 / 0"), "Done.")
    first, second, third = (cell for cell in sheet.cells if cell["source"] in (code, widget, "1 / 0"))
    assert kernel.value(f"Out[{first['execution_count']}]") == 42
    assert not second["outputs"] and "in the widget\n" in [each.get("text") for each in ran.outputs]
    assert third["execution_count"] == first["execution_count"] + 2
    assert third["outputs"][0]["ename"] == "ZeroDivisionError"


def test_tab_completes_options_and_python(kernel):
    def tab(code):
        reply = kernel.client.complete(code, reply=True, timeout=60)["content"]
        return {code[: reply["cursor_start"]] + match for match in reply["matches"]}

    assert "%%kaji --dry-run" in tab("%%kaji --dr")
    assert "%%kaji -m anthropic:" in tab("%%kaji -m anth")
    assert "kaji_nb.session" in tab("kaji_nb.sess")


def test_the_command_runs_a_notebook(kernel, model, tmp_path):
    notebook = write(tmp_path / "a.ipynb", "%load_ext kaji_nb", "%%kaji --allow write\nSet", "print(a)")
    model.answer(python("a = 5"))
    model.answer("Set.")
    said = kernel.run(f"!{kernel.python.with_name('kaji-nb')} run --replay off {notebook} -o {notebook}").text
    assert [each.text for each in read(notebook).cells[2].outputs] == ["5\n"], said
