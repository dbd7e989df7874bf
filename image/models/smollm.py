"""Converts HuggingFaceTB/SmolLM2-135M-Instruct (Apache-2.0) to GGUF."""

import json
from pathlib import Path

import numpy as np

from . import gguf_file, store
from .gguf_file import Type, Value

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
SHA256 = {
    "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
    "tokenizer.json": "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
    "tokenizer_config.json": "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
}
LAYERS, WIDTH, FFN, HEADS, KV_HEADS, HEAD, EPSILON = 30, 576, 1536, 9, 3, 64, 1e-5
LAYER_TENSORS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def source(name: str) -> Path:
    return store.download(REPOSITORY, REVISION, name, SHA256[name])


def weights() -> dict[str, np.ndarray]:
    """f32 tensors under their GGUF names, with q and k rows in the order that `llama` rotates."""
    raw = source("model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    index = json.loads(raw[8:start])

    def read(name: str) -> np.ndarray:
        entry = index[f"model.{name}.weight"]
        first, end = entry["data_offsets"]
        bf16 = np.frombuffer(raw, np.uint16, (end - first) // 2, start + first)
        return (bf16.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])

    result = {"token_embd.weight": read("embed_tokens"), "output_norm.weight": read("norm")}
    for layer in range(LAYERS):
        for ours, theirs in LAYER_TENSORS.items():
            tensor = read(f"layers.{layer}.{theirs}")
            if ours in {"attn_q", "attn_k"}:
                tensor = tensor.reshape(-1, 2, HEAD // 2, WIDTH).swapaxes(1, 2).reshape(-1, WIDTH)
            result[f"blk.{layer}.{ours}.weight"] = tensor
    return result


def keys(name: str) -> dict[str, Value]:
    tokenizer = json.loads(source("tokenizer.json").read_bytes())
    template = json.loads(source("tokenizer_config.json").read_bytes())["chat_template"]
    ids = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"]}
    return {
        "general.architecture": "llama",
        "general.name": name,
        "general.license": "apache-2.0",
        "llama.block_count": LAYERS,
        "llama.context_length": 8192,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": FFN,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": KV_HEADS,
        "llama.attention.key_length": HEAD,
        "llama.attention.value_length": HEAD,
        "llama.attention.layer_norm_rms_epsilon": EPSILON,
        "llama.rope.dimension_count": HEAD,
        "llama.rope.freq_base": 100000.0,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(ids, key=ids.get),
        "tokenizer.ggml.token_type": [3 if token in control else 1 for token in range(len(ids))],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": template,
    }


def converted(kind: Type) -> Path:
    """The model with its matrices as Q8_0, BF16 or F32."""
    title = REPOSITORY.split("/")[1]
    name = f"{title}-{kind.name}"

    def fill(folder: Path) -> None:
        tensors = {
            key: gguf_file.dense(tensor, kind if tensor.ndim == 2 else Type.F32)
            for key, tensor in weights().items()
        }
        gguf_file.write(folder / f"{name}.gguf", keys(title), tensors)

    return store.made(name, __file__, fill) / f"{name}.gguf"
