"""The sizes of the real models, and the types that their published files give each matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from image.models.gguf_file import Type, Value


@dataclass(frozen=True)
class Shape:
    title: str
    layers: int
    width: int
    ffn: int  # or an expert's
    heads: int
    kv_heads: int
    value_heads: int = 0  # of the delta net, if it has one
    hadamard_block: int = 0
    tied: bool = False
    architecture: str = "qwen35"
    head: int = 256
    vocabulary: int = 248320
    experts: tuple[int, int] = (0, 0)  # in all, and for each token
    # By the end of a matrix's name, else under "". Of two types, the second is for some layers.
    mix: Mapping[str, Type | tuple[Type, Type]] = field(default_factory=dict)
    keys: Mapping[str, Value] = field(default_factory=dict)


Q4_K_M: dict[str, Type | tuple[Type, Type]] = {
    "": Type.Q4_K,
    "output": Type.Q6_K,
    **dict.fromkeys(["attn_v", "ffn_down_exps", "ffn_down_shexp"], (Type.Q4_K, Type.Q6_K)),
}
F32_GATES = dict.fromkeys(["ssm_alpha", "ssm_beta"], Type.F32)


def bonsai(size: str, *sizes: int, tied: bool = False, gates: Type = Type.F32) -> Shape:
    layers, width, ffn, heads, kv_heads, value_heads, block = sizes
    mix = dict.fromkeys(F32_GATES, gates)
    title = f"Bonsai 2 {size}"
    return Shape(title, layers, width, ffn, heads, kv_heads, value_heads, block, tied, mix=mix)


def qwen36(recipe: str, gate_up: Type, down: Type, rest: Type, **others: Type) -> Shape:
    shape = Shape(f"Qwen3.6-35B-A3B {recipe}", 40, 2048, 512, 16, 2, 32, experts=(256, 8))
    mix = {"": rest, "ffn_gate_exps": gate_up, "ffn_up_exps": gate_up, "ffn_down_exps": down}
    return replace(shape, architecture="qwen35moe", mix=mix | others)


SHAPES = {
    "27B": bonsai("27B", 64, 5120, 17408, 24, 4, 48, 1024, gates=Type.BF16),
    "9B": bonsai("9B", 32, 4096, 12288, 16, 4, 32, 4096),
    "4B": bonsai("4B", 32, 2560, 9216, 16, 4, 32, 512, tied=True),
    "2B": bonsai("2B", 24, 2048, 6144, 8, 2, 16, 512, tied=True),
    "coder": replace(
        Shape("Qwen3-Coder-30B-A3B Q4_K_M", 48, 2048, 768, 32, 4, head=128, experts=(128, 8)),
        architecture="qwen3moe",
        vocabulary=151936,
        mix=Q4_K_M,
    ),
    "qwen3.6": qwen36("UD-Q4_K_M", Type.Q4_K, Type.Q5_K, Type.Q8_0, output=Type.Q6_K, **F32_GATES),
    # No listing of this file is public. Its size leaves about 6 bits a weight outside the experts.
    "qwen3.6-2bit": qwen36(
        "UD-IQ2_M", Type.IQ2_XXS, Type.IQ3_XXS, Type.Q5_K, output=Type.Q6_K, **F32_GATES
    ),
    "qwen3.6-q36": qwen36("q36", Type.IQ2_XXS, Type.Q2_K, Type.Q8_0),
    "next": replace(
        Shape("Qwen3-Next-80B-A3B Q4_K_M", 48, 2048, 512, 16, 2, 32, experts=(512, 10)),
        architecture="qwen3next",
        vocabulary=151936,
        mix=Q4_K_M,
    ),
    "olmoe": replace(
        Shape("OLMoE-1B-7B Q4_K_M", 16, 2048, 1024, 16, 16, head=128, experts=(64, 8)),
        architecture="olmoe",
        vocabulary=50304,
        mix=Q4_K_M,
        keys={"context_length": 4096, "rope.freq_base": 1e4},
    ),
    "gpt-oss": replace(
        Shape("gpt-oss-20b MXFP4", 24, 2880, 2880, 64, 8, head=64, experts=(32, 4)),
        architecture="gpt-oss",
        vocabulary=201088,
        mix={"": Type.Q8_0} | {f"ffn_{name}_exps": Type.MXFP4 for name in ("gate", "up", "down")},
        keys={
            "context_length": 131072,
            "attention.sliding_window": 128,
            "rope.freq_base": 150000.0,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
        },
    ),
    "maple": replace(
        Shape("Maple-Preview TQ2_0", 24, 2048, 512, 16, 4, head=128, experts=(256, 8)),
        architecture="maple",
        vocabulary=151936,
        mix={"": Type.TQ2_0, "token_embd": Type.F16, "output": Type.Q4_K},
        keys={
            "context_length": 131072,
            "attention.sliding_window": 512,
            "rope.freq_base": 1e4,
            "rope.dimension_count": 64,
        },
    ),
}
