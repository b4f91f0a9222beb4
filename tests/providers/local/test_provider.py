import base64
import subprocess
import sys

import anyio
import psutil
import pytest

from kaji_nb import Agent, KajiError, tool
from kaji_nb.events import extensions as ext
from kaji_nb.events.models import CallCompleted
from kaji_nb.notebook.config.prompts import SMALL
from kaji_nb.notebook.tools.python import Code
from kaji_nb.providers.local import LocalProvider, cache, stop_servers
from kaji_nb.providers.local.source import DEFAULT, FALLBACK
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Message, ProviderError, Request
from kaji_nb.runtime.results import Verbatim
from tests.support.llama import SMALL_MODEL

pytestmark = pytest.mark.anyio
runs_a_model = pytest.mark.xdist_group("llama")


def provider(source=None, **settings):
    return LocalProvider(source and str(source), ModelSettings(**settings))


@pytest.fixture
def started():
    """Lists the servers that the test has started, and stops them after it."""
    stop_servers()
    before = psutil.Process().children()
    yield lambda: [child for child in psutil.Process().children() if child not in before]
    stop_servers()


def test_the_default_model_says_what_it_is(cache_dir):
    info = provider().info
    assert (info.spec, info.host, info.small) == ("local:SmolLM3-3B", "this machine", True)
    assert "can be wrong" in info.note


def test_whoever_has_the_smaller_model_need_not_download_the_default(cache_dir):
    def keep(repository):
        (folder := cache.folder(repository) / "kept").mkdir(parents=True)
        (folder / "model.gguf").touch()
        cache.remember(repository, "kept")

    keep(FALLBACK)
    assert provider().info.spec == "local:SmolLM2-1.7B-Instruct"
    assert "`local:SmolLM3-3B`" in provider().info.note
    assert provider("SmolLM3-3B").info.spec == "local:SmolLM3-3B"
    keep(DEFAULT)
    assert provider().info.spec == "local:SmolLM3-3B"


def test_making_a_provider_imports_nothing_heavy():
    script = (
        "import sys, kaji_nb; repr(kaji_nb.Agent('local'));"
        "print({'numpy', 'gguf', 'xllamacpp', 'openai', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(("parts", "small"), [(1, True), (2, False)])
def test_a_file_is_small_by_the_size_of_all_its_parts(tmp_path, parts, small):
    paths = [tmp_path / f"chat[1]-0000{n + 1}-of-0000{parts}.gguf" for n in range(parts)]
    for path in paths:
        with path.open("wb") as sparse:
            sparse.truncate(1_500_000_000)
    info = provider(paths[0]).info
    assert (info.small, bool(info.note)) == (small, small)


async def test_a_missing_file_is_named(tmp_path, user):
    with pytest.raises(ProviderError, match=r"no file .*gone\.gguf"):
        await provider(tmp_path / "gone.gguf").prepare(user)


async def test_without_the_extra_the_error_says_how_to_install_it(cache_dir, monkeypatch, user):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ProviderError, match=r'xllamacpp.*pip install "kaji-nb\[local\]".*OPENAI_API_KEY'):
        await provider().prepare(user)


async def test_parallel_turns_ask_once_and_later_ones_need_no_hub(hub, user):
    hub.repositories["acme/chat"] = {"chat.gguf": b"no model at all"}

    async def prepare():
        with pytest.raises(ProviderError, match="could not start"):
            await provider("acme/chat").prepare(user)

    async with anyio.create_task_group() as group:
        group.start_soon(prepare)
        group.start_soon(prepare)
    hub.requests.clear()
    await prepare()
    assert (len(user.questions), hub.requests) == (1, [])
    assert provider("acme/chat").info.small


@runs_a_model
async def test_one_server_is_shared_and_restarted(llama_server, started, user, dead_proxy):
    source = SMALL_MODEL.removeprefix("local:")
    local = provider(source, headers={"Authorization": "Bearer for-another-server"})
    async with anyio.create_task_group() as group:
        group.start_soon(local.prepare, user)
        group.start_soon(provider(source).prepare, user)
    (server,) = started()
    server.kill()
    with pytest.raises(KajiError, match=r"not running\. Ask again"):
        await Runtime(provider=local).turn("Hello", session="s", principal="user")

    turn = await Agent(local).turn("What is the capital of France?")
    assert "Paris" in turn.text
    assert turn.cost == 0
    stop_servers()
    assert not started()


@runs_a_model
async def test_the_small_model_prompt_leads_to_a_call_and_an_answer(
    llama_server, started, user, tmp_path, monkeypatch
):
    @tool(risk="read", description=SMALL.run_python)
    def run_python(code: Code):
        assert "penguins" in code
        return Verbatim("344")

    runtime = Runtime(
        provider=provider(SMALL_MODEL.removeprefix("local:")),
        tools={"run_python": run_python},
        system=SMALL.system,
        examples=SMALL.examples[-12:-4],
    )
    context = "<notebook>\nVariables:\n- penguins: DataFrame\n</notebook>"
    monkeypatch.setattr(cache, "states", lambda: tmp_path)
    saved = []
    for session in ("first kernel", "second kernel"):
        await runtime.provider.prepare(user)
        prompt = f"{context}\n\nHow many rows does penguins have?"
        turn = await runtime.turn(prompt, session=session, principal="user")
        assert [event.result for event in turn.events if isinstance(event, CallCompleted)] == ["344"]
        assert "344" in turn.value
        assert next(e.usage for e in turn.events if isinstance(e, ext.ResponseEnded)).cache_read > 300
        saved += [file.stat().st_mtime_ns for file in tmp_path.glob("*.state")]
        stop_servers()
    assert len(saved) == 2 and saved[0] == saved[1]


@runs_a_model
async def test_an_image_is_left_out_and_the_cap_holds(llama_server, started, user):
    runtime = Runtime(provider=provider(SMALL_MODEL.removeprefix("local:"), max_tokens=3))
    await runtime.provider.prepare(user)
    plot = ext.Image(media_type="image/png", data=base64.b64encode(b"a plot").decode())
    preamble = [ext.ContextAttached(text="", images=(plot,))]
    turn = await runtime.turn("Tell me a long story.", session="s", principal="user", preamble=preamble)
    assert turn.usage.output == 3
    assert any("without seeing it" in event.text for event in turn.events if isinstance(event, ext.Notice))


def test_a_plot_from_a_tool_is_never_sent():
    plot = ext.Image(media_type="image/png", data=base64.b64encode(b"a plot").decode())
    result = Message("tool", "<Figure>", (plot,), tool_call_id="c", name="run_python")
    _, body = provider().preview(Request("", [result]))
    [sent] = body["messages"]
    assert sent["content"].startswith("<Figure>\n\n[An image was left out")
