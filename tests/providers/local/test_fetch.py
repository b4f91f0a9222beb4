import errno
import json
import random
import shutil
import sys

import anyio
import gguf
import numpy as np
import pytest

from kaji_nb.providers.local import cache
from kaji_nb.providers.local.fetch import fetch
from kaji_nb.providers.local.source import parse
from kaji_nb.runtime.provider import ProviderError

pytestmark = pytest.mark.anyio

CHAT = parse("acme/chat")
DATA = random.Random(0).randbytes(3_000_000)
SMOL = parse("SmolLM2-135M-Instruct")
TOKENS = 100  # More rows than one step converts, and no multiple of it.
CONFIG = {
    "model_type": "llama",
    "vocab_size": TOKENS,
    "max_position_embeddings": 64,
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 10,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WEIGHTS = {
    name: np.random.default_rng(0).integers(-127, 128, shape).astype(np.float32)
    for name, shape in {
        "model.embed_tokens.weight": (TOKENS, 32),
        "model.layers.0.self_attn.k_proj.weight": (16, 32),
        "model.norm.weight": (32,),
    }.items()
}


def smollm2_files(dtype="BF16", weights=WEIGHTS):
    index, data = {"__metadata__": {}}, b""
    for name, values in weights.items():
        raw = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        index[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data + raw)]}
        data += raw
    header = json.dumps(index).encode()
    vocabulary = {"vocab": {f"t{n}": n for n in range(TOKENS)}, "merges": [["t", "1"]]}
    return {
        "config.json": json.dumps(CONFIG).encode(),
        "tokenizer.json": json.dumps({"model": vocabulary, "added_tokens": []}).encode(),
        "model.safetensors": len(header).to_bytes(8, "little") + header + data,
        "onnx/model.onnx": b"not needed",
    }


@pytest.fixture(autouse=True)
def repositories(hub):
    hub.repositories = {
        CHAT.id: {"chat-Q4_K_M.gguf": DATA, "chat-Q8_0.gguf": b"eight"},
        SMOL.id: smollm2_files(),
    }


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.01)


def held(cache_dir):
    return sum(path.stat().st_size for path in cache_dir.glob("**/*.partial/*"))


async def test_a_download_is_announced_shown_and_cached(hub, user, cache_dir):
    model = await fetch(CHAT, user)
    assert model.read_bytes() == DATA
    assert cache.find(CHAT) == model
    assert user.questions == [
        f"Download chat-Q4_K_M (3 MB) from 127.0.0.1? It needs 3 MB of disk space in {cache_dir / 'models'}."
    ]
    shown = [report[1:] for report in user.reports if report[0] == "Downloading chat-Q4_K_M"]
    assert (shown[0], shown[-1]) == ((0, len(DATA)), (len(DATA), len(DATA)))
    assert {(headers["User-Agent"], headers["Authorization"]) for headers in hub.requests} == {
        ("kaji-nb", None)
    }


async def test_no_means_that_nothing_is_written(hub, user, cache_dir):
    user.agrees = False
    with pytest.raises(ProviderError, match=r"not downloaded.*ANTHROPIC_API_KEY.*local:PATH"):
        await fetch(CHAT, user)
    assert not cache_dir.exists()
    assert not hub.downloads


async def test_specs_share_files_but_keep_their_own_choice(hub, user):
    await fetch(parse("acme/chat:Q8_0"), user)
    assert cache.find(CHAT) is None
    assert await fetch(CHAT, user) == await fetch(parse("acme/chat:q4_k_m"), user)
    assert len(hub.downloads) == len(user.questions) == 2


async def test_the_parts_of_a_split_model_lie_side_by_side(hub, user):
    names = [f"big model-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    hub.repositories[CHAT.id] = {f"Q4_0/{name}": name.encode() for name in reversed(names)}
    model = await fetch(CHAT, user)
    assert model.name == names[0]
    assert [model.with_name(name).read_text() for name in names] == names


async def test_a_deleted_model_is_fetched_again(user):
    (await fetch(CHAT, user)).unlink()
    assert cache.find(CHAT) is None
    assert (await fetch(CHAT, user)).read_bytes() == DATA


async def test_a_broken_connection_resumes_by_itself(hub, user):
    hub.cut_after = 1_000_000
    assert (await fetch(CHAT, user)).read_bytes() == DATA
    assert [offset for _, offset in hub.downloads] == [0, 1_000_000, 2_000_000]


async def test_a_connection_that_brings_nothing_is_an_error(hub, user):
    hub.cut_after = 0
    with pytest.raises(ProviderError, match=r"Could not download acme/chat from 127.0.0.1.*resumes"):
        await fetch(CHAT, user)


@pytest.mark.parametrize("honours_ranges", [True, False])
async def test_a_stalled_download_can_be_cancelled_and_taken_up_again(hub, user, cache_dir, honours_ranges):
    hub.cut_after, hub.stalls = 1_000_000, True
    async with anyio.create_task_group() as group:
        group.start_soon(fetch, CHAT, user)
        await until(lambda: held(cache_dir) > 850_000)
        group.cancel_scope.cancel()
    assert cache.find(CHAT) is None
    offset = held(cache_dir) if honours_ranges else 0
    hub.cut_after, hub.honours_ranges = None, honours_ranges
    assert (await fetch(CHAT, user)).read_bytes() == DATA
    assert hub.downloads[-1] == ("chat-Q4_K_M.gguf", offset)
    assert "1 MB of it already here" in user.questions[-1]


@pytest.mark.parametrize("is_killed", [True, False])
async def test_a_second_kernel_waits_for_the_first_or_takes_over(hub, user, cache_dir, is_killed):
    hub.cut_after, hub.stalls = 1_000_000, True
    script = "import kaji_nb; kaji_nb.Agent('local:acme/chat').run('Hello')"
    async with await anyio.open_process([sys.executable, "-c", script]) as first:
        try:
            await until(lambda: held(cache_dir) > 850_000)
            hub.cut_after = None
            async with anyio.create_task_group() as group:
                group.start_soon(fetch, CHAT, user)
                await until(lambda: any(label.startswith("Waiting") for label, _, _ in user.reports))
                first.kill() if is_killed else hub.release.set()
        finally:
            if first.returncode is None:
                first.kill()
    assert cache.find(CHAT).read_bytes() == DATA
    assert [offset > 0 for _, offset in hub.downloads] == ([False, True] if is_killed else [False])


async def test_a_damaged_download_is_not_kept(hub, user, cache_dir):
    hub.corrupts = True
    with pytest.raises(ProviderError, match="arrived damaged"):
        await fetch(CHAT, user)
    assert (cache.find(CHAT), held(cache_dir)) == (None, 0)
    hub.corrupts = False
    assert (await fetch(CHAT, user)).read_bytes() == DATA


async def test_too_little_disk_space_is_noticed_before_asking(user, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(ProviderError, match=r"needs 3 MB .* 1 MB is free.*KAJI_CACHE_DIR"):
        await fetch(CHAT, user)
    assert not user.questions


async def test_an_unknown_repository_is_named(user):
    with pytest.raises(ProviderError, match=r"no repository acme/typo.*HF_TOKEN"):
        await fetch(parse("acme/typo"), user)


async def test_offline_mode_is_obeyed(hub, user, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ProviderError, match="HF_HUB_OFFLINE"):
        await fetch(CHAT, user)
    assert not hub.requests


async def test_a_hub_on_loopback_gets_the_token_and_no_proxy(hub, user, monkeypatch, dead_proxy):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    await fetch(CHAT, user)
    assert {headers["Authorization"] for headers in hub.requests} == {"Bearer hf_made_up"}


async def test_conversion_keeps_the_weights_and_drops_the_original(hub, user, cache_dir):
    model = await fetch(SMOL, user)
    found = {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(model).tensors}
    embedding, keys, norm = WEIGHTS.values()
    paired = [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]
    np.testing.assert_allclose(found["token_embd.weight"], embedding, atol=0.6)
    np.testing.assert_allclose(found["blk.0.attn_k.weight"], keys[paired], atol=0.6)
    np.testing.assert_array_equal(found["output_norm.weight"], norm)
    assert not [*cache_dir.glob("**/*.safetensors"), *cache_dir.glob("**/*.partial")]
    assert len(hub.downloads) == 3


@pytest.mark.parametrize(("spec", "type"), [("SmolLM3-3B", "Q4_0"), ("SmolLM3-3B:Q8_0", "Q8_0")])
async def test_shards_and_added_tokens_are_joined(hub, user, spec, type):
    files, up = smollm2_files(), {"model.layers.0.mlp.up_proj.weight": np.ones((32, 32), np.float32)}
    tokenizer = json.loads(files["tokenizer.json"])
    tokenizer["added_tokens"] = [{"id": TOKENS, "content": "<|im_end|>", "special": True}]
    hub.repositories[parse(spec).id] = {
        "config.json": json.dumps(CONFIG | {"model_type": "smollm3"}).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model-00001-of-00002.safetensors": files["model.safetensors"],
        "model-00002-of-00002.safetensors": smollm2_files(weights=up)["model.safetensors"],
    }
    model = gguf.GGUFReader(await fetch(parse(spec), user))
    embedding, *_, last = model.tensors
    assert (embedding.tensor_type.name, last.tensor_type.name) == ("Q8_0", type)
    np.testing.assert_allclose(gguf.quants.dequantize(last.data, last.tensor_type), 1, atol=0.01)
    assert model.fields["tokenizer.ggml.tokens"].contents()[TOKENS] == "<|im_end|>"
    assert model.fields["general.architecture"].contents() == "smollm3"


async def test_a_cancelled_conversion_keeps_only_the_download(hub, user, cache_dir):
    with anyio.CancelScope() as scope:
        user.on_progress = lambda label: label.startswith("Converting") and scope.cancel()
        await fetch(SMOL, user)
    assert scope.cancelled_caught
    assert not list(cache_dir.glob("**/*.gguf"))
    assert len(gguf.GGUFReader(await fetch(SMOL, user)).tensors) == 3
    assert len(hub.downloads) == 3


async def test_a_disk_that_fills_up_during_conversion_leaves_no_model(user, cache_dir, monkeypatch):
    def fail(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(gguf.quants, "quantize", fail)
        with pytest.raises(ProviderError, match=r"No space left on device.*KAJI_CACHE_DIR"):
            await fetch(SMOL, user)
    assert not list(cache_dir.glob("**/*.gguf"))
    assert (await fetch(SMOL, user)).exists()


async def test_weights_that_cannot_be_converted_are_not_kept(hub, user, cache_dir):
    hub.repositories[SMOL.id] = smollm2_files("F16")
    with pytest.raises(ProviderError, match="the weights are F16, not BF16"):
        await fetch(SMOL, user)
    assert held(cache_dir) == 0


@pytest.mark.parametrize(
    ("status", "headers", "said"),
    [
        (403, {"X-Error-Code": "GatedRepo"}, "Accept its licence at http"),
        (429, {"RateLimit": '"api";r=0;t=55'}, "in 55 s"),
    ],
)
async def test_a_gate_and_a_rate_limit_are_named(hub, user, status, headers, said):
    hub.refusal = status, headers
    with pytest.raises(ProviderError, match=said):
        await fetch(CHAT, user)


async def test_a_saved_login_is_used(hub, user, cache_dir):
    (home := cache_dir.with_name("hf")).mkdir()
    (home / "token").write_text("hf_saved_by_login\n")
    await fetch(CHAT, user)
    assert {headers["Authorization"] for headers in hub.requests} == {"Bearer hf_saved_by_login"}
