"""Models that say what a test needs, through the real engine.

Their one layer is all zeros, so each token's successor is fixed by the embedding and the head
alone. A script is a chain of tokens of its own, and a small `logit_bias` on the first starts it.
"""

import numpy as np

from image.models import gguf_file

WIDTH = 128
NORMAL, CONTROL, USER_DEFINED = 1, 3, 4
ADDED = {
    "<|endoftext|>": CONTROL,
    "<|im_start|>": CONTROL,
    "<|im_end|>": USER_DEFINED,  # as some converters have it; a control token all the same
    "<think>": USER_DEFINED,
    "</think>": USER_DEFINED,
}
END_OF_TEXT, TURN_OPEN, TURN_CLOSE, THINK_OPEN, THINK_CLOSE = range(256, 261)

# Each ends its turn after its last token, but for "endless", which starts again.
SCRIPTS = {
    "hello": [b"Hello", b",", b" world"],
    "thought": [b"Hm", b"m.\n", b"</th", b"ink>", b"\n\n", b"Yes", b"."],
    "own thought": [b"<think>", b"\nHmm.\n", b"</think>", b"\n\nYes."],
    "euro": [b"5", b"\xe2", b"\x82", b"\xac", b"\xff", b"!"],
    "question": [b"ok\n", b"Q", b": why"],
    "escapes": [b"a\x1b[2Jb", b"\xc2\x9b", b"\r\x07\x00", b'"\\\n\tc'],
    "long": [b"\x01\xe2\x82\xac" * 400] * 2,
    "channels": [
        *[b"<|channel|>", b"analysis", b"<|message|>", b"Hmm.", b"<|end|>", b"<|start|>"],
        *[b"assistant", b"<|channel|>", b"final", b"<|message|>", b"Yes.", b"<|return|>", b"More"],
    ],
    "endless": [b"tick ", b"tock "],
}
PIECES = [(name, piece) for name, pieces in SCRIPTS.items() for piece in pieces]
FIRST_PIECE = 256 + len(ADDED) + 1

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
SPELLING = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(256 + n) for n, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))
}


def spelt(raw):
    return "".join(SPELLING[byte] for byte in raw)


def first_piece(name):
    return [owner for owner, _ in PIECES].index(name)


def play(name):
    """The fields of a request that make the scripted model say this."""
    return {"temperature": 0, "logit_bias": {str(FIRST_PIECE + first_piece(name)): 10}}


def write(path, keys, embedding=None, head=None):
    size = len(keys["tokenizer.ggml.tokens"])
    square = np.zeros((WIDTH, WIDTH))
    values = {
        "token_embd": np.zeros((size, WIDTH), np.float32) if embedding is None else embedding,
        **({} if head is None else {"output": head}),
        **{name: np.ones(WIDTH) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")},
        **{f"blk.0.attn_{name}": square for name in ("q", "k", "v", "output")},
        **{f"blk.0.ffn_{name}": square for name in ("gate", "up", "down")},
    }
    shape = {
        "block_count": 1,
        "context_length": 1 << 16,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "attention.head_count": 2,
        "attention.head_count_kv": 2,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e4,
    }
    header = {
        "general.architecture": "llama",
        "general.name": "scripted",
        **gguf_file.prefixed("llama", shape),
        "tokenizer.ggml.model": "gpt2",
    }
    tensors = {f"{name}.weight": gguf_file.dense(value) for name, value in values.items()}
    gguf_file.write(path, header | keys, tensors)
    return path


def write_scripted(path, keys, poison=None):
    tokens = [*map(SPELLING.get, range(256)), *ADDED, "ab", *(spelt(raw) for _, raw in PIECES)]
    embedding, head = np.zeros((2, len(tokens), WIDTH))
    for n, (name, _) in enumerate(PIECES):
        successor = FIRST_PIECE + n + 1
        if n + 1 == first_piece(name) + len(SCRIPTS[name]):
            successor = FIRST_PIECE + first_piece(name) if name == "endless" else TURN_CLOSE
        embedding[FIRST_PIECE + n, n] = 1
        head[successor, n] = 5  # a logit of 5 * sqrt(WIDTH)
    if poison:
        embedding[poison] = np.nan
    vocabulary = {
        "pre": "qwen35",
        "tokens": tokens,
        "token_type": [
            ADDED.get(token, NORMAL) if n < FIRST_PIECE else CONTROL if "<|" in token else NORMAL
            for n, token in enumerate(tokens)
        ],
        "merges": ["a b"],
        "eos_token_id": TURN_CLOSE,
    }
    return write(path, gguf_file.prefixed("tokenizer.ggml", vocabulary) | keys, embedding, head)
