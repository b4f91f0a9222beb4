"""SmolLM2's bfloat16 safetensors to a Q8_0 GGUF file, a few megabytes at a time."""

import json
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from numpy.typing import NDArray

_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_ROTATED = ("q_proj.weight", "k_proj.weight")


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    offset: int

    @property
    def type(self) -> gguf.GGMLQuantizationType:
        return _Q8_0 if len(self.shape) == 2 else gguf.GGMLQuantizationType.F32


def convert(folder: Path, target: Path) -> Generator[int, None, None]:
    """Write `target`. Each step is short, and yields how many bytes of the weights are done."""
    config = json.loads((folder / "config.json").read_bytes())
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with (folder / "model.safetensors").open("rb") as weights:
        tensors = _index(weights)
        writer = gguf.GGUFWriter(target, "llama")
        writer.add_name(target.stem)
        _describe_network(writer, config, head_size)
        _describe_tokenizer(writer, config, tokenizer)
        _write_header(writer, tensors, config["num_hidden_layers"])
        # The library's writer takes only whole tensors, and the largest has 400 MB.
        with target.open("ab") as out:
            for tensor in tensors:
                writer.write_padding(out, out.tell())
                for rows in _slices(weights, tensor, head_size):
                    out.write(gguf.quants.quantize(rows, tensor.type).tobytes())
                    yield weights.tell()
            writer.write_padding(out, out.tell())


def _index(weights: BinaryIO) -> list[_Tensor]:
    header = json.loads(weights.read(int.from_bytes(weights.read(8), "little")))
    header.pop("__metadata__", None)
    if other := {entry["dtype"] for entry in header.values()} - {"BF16"}:
        raise ValueError(f"the weights are {', '.join(sorted(other))}, not BF16")
    tensors = [
        _Tensor(name, tuple(entry["shape"]), weights.tell() + entry["data_offsets"][0])
        for name, entry in header.items()
    ]
    return sorted(tensors, key=lambda tensor: tensor.offset)


def _slices(weights: BinaryIO, tensor: _Tensor, head_size: int) -> Iterator[NDArray[np.float32]]:
    """The tensor's rows, in groups of whole attention heads."""
    height, width = math.prod(tensor.shape[:-1]), tensor.shape[-1]
    step = 4 * head_size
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
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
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
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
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
