from pathlib import Path

import pytest

from kaji_nb.providers.local.hub import RemoteFile
from kaji_nb.providers.local.source import Repository, parse
from kaji_nb.providers.local.variants import choose
from kaji_nb.runtime.provider import ProviderError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, Repository("HuggingFaceTB/SmolLM3-3B")),
        ("smollm3-3b:q4_0", Repository("HuggingFaceTB/SmolLM3-3B")),
        ("SmolLM3-3B:q8_0", Repository("HuggingFaceTB/SmolLM3-3B", "Q8_0")),
        ("SmolLM2-1.7B-Instruct", Repository("HuggingFaceTB/SmolLM2-1.7B-Instruct")),
        ("smollm2-360m-instruct", Repository("HuggingFaceTB/SmolLM2-360M-Instruct")),
        ("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", Repository("HuggingFaceTB/SmolLM2-135M-Instruct")),
        ("acme/Chat-GGUF", Repository("acme/Chat-GGUF")),
        ("acme/Chat-GGUF:chat.Q8_0.gguf", Repository("acme/Chat-GGUF", "chat.Q8_0.gguf")),
        ("models/chat.gguf", Path("models/chat.gguf").absolute()),
        ("~/my models/chat.GGUF", Path.home() / "my models/chat.GGUF"),
    ],
)
def test_a_source_is_read_and_written_back(text, expected):
    assert parse(text) == expected
    assert parse(str(expected)) == expected


def test_an_existing_file_needs_no_suffix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/sha256-1f").touch()
    assert parse("blobs/sha256-1f") == tmp_path / "blobs/sha256-1f"


@pytest.mark.parametrize("text", ["qwen", "a/b/c", "../up", "a/b:../c", "a/" + "b" * 300 + "?"])
def test_nonsense_is_answered_with_the_forms_that_work(text):
    with pytest.raises(ProviderError, match="local:OWNER/NAME"):
        parse(text)


def chosen(paths, variant=""):
    files = [RemoteFile(path, size) for size, path in enumerate(paths, 1)]
    return [file.path for file in choose(Repository("acme/chat", variant), files).files]


SPLIT = ["Q8_0/c-Q8_0-00001-of-00002.gguf", "Q8_0/c-Q8_0-00002-of-00002.gguf"]
FILES = [
    "README.md",
    "mmproj-F16.gguf",
    "c-BF16.gguf",
    "c-Q6_K_L.gguf",
    "c-Q6_K.gguf",
    "c.q4_k_m.gguf",
    *SPLIT,
]


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("", ["c.q4_k_m.gguf"]),
        ("q6_k", ["c-Q6_K.gguf"]),
        ("c-Q6_K_L.gguf", ["c-Q6_K_L.gguf"]),
        ("Q8_0", SPLIT),
        ("c-Q8_0-00001-of-00002.gguf", SPLIT),
    ],
)
def test_choosing_a_quantisation(variant, expected):
    assert chosen(FILES, variant) == expected


def test_without_a_known_quantisation_the_smallest_model_is_chosen():
    assert chosen(["mmproj.gguf", "imatrix.gguf", "c-small.gguf", "c-big.gguf"]) == ["c-small.gguf"]


def test_a_model_that_is_there_both_whole_and_split_is_fetched_once():
    assert chosen(["c-00001-of-00002.gguf", "c-00002-of-00002.gguf", "c.gguf"], "c") == ["c.gguf"]


@pytest.mark.parametrize(
    ("paths", "variant", "message"),
    [
        (FILES, "F16", r"has no F16.*c-BF16, c-Q6_K"),
        (SPLIT[:1], "", "1 of the 2 files"),
        (["config.json", "model.safetensors"], "", "only SmolLM's chat models can be converted"),
    ],
)
def test_a_repository_without_the_model_says_what_is_wrong(paths, variant, message):
    with pytest.raises(ProviderError, match=message):
        chosen(paths, variant)
