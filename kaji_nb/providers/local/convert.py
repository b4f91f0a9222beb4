"""SmolLM's bfloat16 safetensors to a quantised GGUF file, a few megabytes at a time."""

import json
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

_Type = gguf.GGMLQuantizationType
_ROTATED = ("q_proj.weight", "k_proj.weight")
_SENSITIVE = ("embed_tokens.weight", "k_proj.weight", "v_proj.weight")
"""These keep eight bits whatever the others get."""
_PRE_TOKENIZERS = {"llama": "smollm", "smollm3": "smaug-bpe"}
"""By architecture, which has the same name in Transformers and llama.cpp."""


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    type: gguf.GGMLQuantizationType
    file: Path
    offset: int


def convert(folder: Path, target: Path, quantisation: str) -> Generator[int, None, None]:
    """Write `target`. Each step is short, and yields how many bytes of the weights are done."""
    config = json.loads((folder / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    shards = sorted(folder.glob("*.safetensors"))
    tensors = [
        tensor for shard in shards for tensor in _index(shard, gguf.GGMLQuantizationType[quantisation])
    ]
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_name(target.stem)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
    _describe_network(writer, config, head_size)
    _describe_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    _write_header(writer, tensors, config["num_hidden_layers"])
    done = 0
    # The library's writer takes only whole tensors, and the largest has 1 GB.
    with target.open("ab") as out:
        for tensor in tensors:
            writer.write_padding(out, out.tell())
            for rows in _slices(tensor, head_size):
                out.write(gguf.quants.quantize(rows, tensor.type).tobytes())
                yield (done := done + 2 * rows.size)
        writer.write_padding(out, out.tell())


def _index(shard: Path, usual: gguf.GGMLQuantizationType) -> list[_Tensor]:
    with shard.open("rb") as weights:
        header = json.loads(weights.read(int.from_bytes(weights.read(8), "little")))
        start = weights.tell()
    header.pop("__metadata__", None)
    if other := {entry["dtype"] for entry in header.values()} - {"BF16"}:
        raise ValueError(f"the weights are {', '.join(sorted(other))}, not BF16")
    tensors = []
    for name, entry in header.items():
        shape = tuple(entry["shape"])
        type = _Type.F32 if len(shape) != 2 else _Type.Q8_0 if name.endswith(_SENSITIVE) else usual
        tensors.append(_Tensor(name, shape, type, shard, start + entry["data_offsets"][0]))
    return sorted(tensors, key=lambda tensor: tensor.offset)


def _slices(tensor: _Tensor, head_size: int) -> Iterator[NDArray[np.float32]]:
    """The tensor's rows, in groups of whole attention heads."""
    height, width = math.prod(tensor.shape[:-1]), tensor.shape[-1]
    step = 4 * head_size
    with tensor.file.open("rb") as weights:
        weights.seek(tensor.offset)
        for start in range(0, height, step):
            count = min(step, height - start)
            halves = np.frombuffer(weights.read(2 * count * width), "<u2")
            rows = (halves.astype(np.uint32) << 16).view(np.float32)  # bfloat16 is float32's upper half.
            if tensor.name.endswith(_ROTATED):
                # Transformers rotates row i of a head with row i + half. llama.cpp rotates neighbours.
                rows = rows.reshape(-1, 2, head_size // 2, width).swapaxes(1, 2)
            yield rows.reshape(count, width)


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any], head_size: int) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(float(config["rope_theta"]))


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids, merges = tokenizer["model"]["vocab"] | added, tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[config["model_type"]])
    writer.add_token_list(tokens)
    kinds = dict.fromkeys(added, gguf.TokenType.USER_DEFINED) | dict.fromkeys(special, gguf.TokenType.CONTROL)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _write_header(writer: gguf.GGUFWriter, tensors: list[_Tensor], layers: int) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for tensor in tensors:
        name = names.get_name(tensor.name, try_suffixes=(".weight",))
        if name is None:
            raise ValueError(f"{tensor.name} is no part of a Llama network")
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.type))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=tensor.type)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
