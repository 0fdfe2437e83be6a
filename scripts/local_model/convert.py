"""Download a small Llama-style chat model, and write it as a GGUF file for llama.cpp.

    python convert.py OUT.gguf

It needs the packages gguf, numpy and huggingface_hub, and nothing of Perdure.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "model.safetensors"]
EIGHT_BITS = gguf.GGMLQuantizationType.Q8_0


def describe_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokens(writer: Any, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    by_id = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[id] for id in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(x) if isinstance(x, list) else x for x in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def read_tensors(path: Path) -> Iterator[tuple[str, Any]]:
    """A safetensors file is the length of a JSON index, the index, and then the data."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        index.pop("__metadata__", None)
        data_at = file.tell()
        for name, entry in index.items():
            if entry["dtype"] != "BF16":
                raise SystemExit(f"{name} is {entry['dtype']}, and only BF16 can be converted")
            start, end = entry["data_offsets"]
            file.seek(data_at + start)
            raw = np.frombuffer(file.read(end - start), np.uint8)
            yield name, gguf.dequantize(raw, gguf.GGMLQuantizationType.BF16).reshape(entry["shape"])


def pair_rows(weights: Any, head_size: int) -> Any:
    """llama.cpp rotates neighbouring rows of a head, where the source rotates its two halves."""
    within = np.arange(head_size).reshape(2, -1).T.ravel()
    return weights[np.add.outer(np.arange(0, len(weights), head_size), within).ravel()]


def main(out: Path) -> None:
    source = Path(snapshot_download(MODEL, allow_patterns=FILES, local_dir=out.parent / "source"))
    config, tokenizer = (json.loads((source / name).read_text()) for name in FILES[:2])
    unfinished = out.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    describe_shape(writer, config)
    describe_tokens(writer, config, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for theirs, weights in read_tensors(source / FILES[2]):
        name = names.get_name(theirs, try_suffixes=[".weight"])
        if theirs.endswith(("q_proj.weight", "k_proj.weight")):
            weights = pair_rows(weights, config["hidden_size"] // config["num_attention_heads"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, EIGHT_BITS), raw_dtype=EIGHT_BITS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
