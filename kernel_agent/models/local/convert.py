"""Convert a Llama or SmolLM checkpoint from safetensors to a quantised GGUF file."""

import json
import math
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from kernel_agent.errors import ConfigError

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_Type = gguf.GGMLQuantizationType


def check_convertible(folder: Path, name: str) -> None:
    """Refuse what would convert to nonsense. The weights need not be there yet."""
    config = _read_json(folder / "config.json")
    if (
        config.get("model_type") not in _ARCHITECTURES
        or config.get("rope_scaling")
        or config.get("quantization_config")
        or _pre_tokenizer(_read_json(folder / "tokenizer.json")) is None
    ):
        raise ConfigError(
            f"{name} is not a kind of model that can be converted here. "
            "Name a GGUF build of it: a hub repository or a .gguf file."
        )


def convert(folder: Path, target: Path) -> Generator[tuple[int, int], None, None]:
    """Write `target` a tensor at a time, yielding the source bytes done and their total."""
    config = _read_json(folder / "config.json")
    architecture = _ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = {
        renamed: tensor
        for name, tensor in _read_tensors(folder)
        if (renamed := names.get_name(name, try_suffixes=(".weight", ".bias")))
    }
    # Below a billion weights, four bits cost too much accuracy and save little.
    small = sum(tensor.size for tensor in tensors.values()) < 1e9
    types = {name: _storage_type(name, tensor, small) for name, tensor in tensors.items()}
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    try:
        _describe_network(writer, config)
        _describe_tokenizer(writer, folder, config)
        for name, tensor in tensors.items():
            shape = gguf.quant_shape_to_byte_shape(tensor.shape, types[name])
            writer.add_tensor_info(name, shape, np.dtype("u1"), math.prod(shape), types[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(tensor.nbytes for tensor in tensors.values())
        for name, tensor in tensors.items():
            yield done, total
            writer.write_tensor_data(_quantise(_reorder(name, tensor, config), types[name]))
            done += tensor.nbytes
    finally:
        writer.close()
    yield total, total


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _read_tensors(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        for name, entry in json.loads(data[8:start].tobytes()).items():
            if name != "__metadata__":
                first, last = entry["data_offsets"]
                values = data[start + first : start + last].view(_DTYPES[entry["dtype"]])
                yield name, values.reshape(entry["shape"])


def _storage_type(name: str, tensor: NDArray[Any], small: bool) -> _Type:
    if tensor.ndim == 1 or tensor.shape[-1] % 32:
        return _Type.F32
    return _Type.Q4_0 if name.startswith("blk.") and not small else _Type.Q8_0


def _reorder(name: str, tensor: NDArray[Any], config: Any) -> NDArray[Any]:
    # Rotary embeddings pair the two halves of a head in a checkpoint, and neighbours in llama.cpp.
    if ".attn_q." not in name and ".attn_k." not in name:
        return tensor
    halves = tensor.reshape(-1, 2, _head_size(config) // 2, *tensor.shape[1:])
    return halves.swapaxes(1, 2).reshape(tensor.shape)


def _quantise(tensor: NDArray[Any], kind: _Type) -> NDArray[Any]:
    pieces = []
    for rows in np.array_split(tensor, min(len(tensor), 1 + tensor.size // 2**20)):
        # NumPy has no bfloat16, which is the upper half of a float32.
        values = (rows.astype("<u4") << 16).view("<f4") if rows.dtype == "<u2" else rows
        pieces.append(gguf.quantize(np.asarray(values, dtype="<f4"), kind))
    return np.concatenate(pieces)


def _head_size(config: Any) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _describe_network(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads", config["num_attention_heads"]))
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _pre_tokenizer(tokenizer: Any) -> str | None:
    """llama.cpp's name for the way in which this tokenizer splits text."""
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    kinds = [step["type"] for step in steps]
    if kinds == ["Digits", "ByteLevel"]:
        return "smollm"
    if kinds == ["Split", "ByteLevel"] and r"\p{N}{1,3}" in steps[0]["pattern"].get("Regex", ""):
        return "llama-bpe"
    return None


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Any) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for token, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = token, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_pre_tokenizer(tokenizer)))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=len(tokens))
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)
