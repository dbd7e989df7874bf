"""The tokenizer, on real vocabularies, against llama.cpp's ids and the `tokenizers` library."""

import functools
import gzip
import random
import struct
import subprocess

import pytest
from tokenizers import Regex, Tokenizer, pre_tokenizers
from tokenizers.models import BPE

from tests.service import models

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
CAPITAL, SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
RULES = {
    "qwen2": [CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES],
    "qwen35": [
        CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
    ],
    "olmo": [GPT2],
    "smollm": [r"\p{N}", GPT2],
    "gpt-4o": [
        f"{LEAD}{CAPITAL}*{SMALL}+{CONTRACTION}?|{LEAD}{CAPITAL}+{SMALL}*{CONTRACTION}?|"
        + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
        + SPACES
    ],
}
FRAGMENTS = [
    *"aesTDMǅʰ中éÉ\u0301\u093e017½²'''/.-_€😀    \t\n\n\r\x0b\x00\x1c\x85\xa0\u2028\u3000\u200b",
    *["'ll", "'RE", "'ve", "'s", "the", "ing", "HTTP", "123"],
]


@functools.cache
def read_vocabulary(path):
    """The tokens, their types and the merges. The gguf package takes many seconds over these."""
    raw = gzip.decompress(path.read_bytes())
    arrays = {}
    for name in ("tokens", "token_type", "merges"):
        key = f"tokenizer.ggml.{name}"
        at = raw.index(models.gguf_file.string(key)) + 8 + len(key)
        _, kind, count = struct.unpack_from("<IIQ", raw, at)
        at += 16
        arrays[key] = [] if kind == 8 else list(struct.unpack_from(f"<{count}i", raw, at))
        for _ in range(count - len(arrays[key])):
            start, at = at + 8, at + 8 + struct.unpack_from("<Q", raw, at)[0]
            arrays[key].append(raw[start:at].decode())
    return arrays


@pytest.fixture
def serve_vocabulary(serve, tmp_path):
    def start(keys, rule):
        model = models.write(tmp_path / "model.gguf", keys | {"tokenizer.ggml.pre": rule})
        return serve(model, "--context", 256, "--slots", 1)

    return start


def tokenize(server, text, **options):
    return server.answer("/tokenize", {"content": text, **options})["tokens"]


@pytest.mark.parametrize(
    ("vocabulary", "rule", "cases", "ids"),
    [
        ("qwen3-vocab", "qwen2", "qwen3-vocab.inp", "qwen3-vocab.pre-qwen2.out"),
        ("qwen3-vocab", "qwen35", "qwen3-vocab.inp", "qwen3-vocab.pre-qwen35.out"),
        ("ggml-vocab-mpt", "olmo", "ggml-vocab-mpt.gguf.inp", "ggml-vocab-mpt.gguf.out"),
    ],
)
def test_gives_the_ids_of_llama_cpp(serve_vocabulary, data, vocabulary, rule, cases, ids):
    folder = data / "tokenizer"
    server = serve_vocabulary(read_vocabulary(folder / f"{vocabulary}.gguf.gz"), rule)
    texts = (folder / cases).read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    assert len(texts) >= 46
    for text, line in zip(texts, (folder / ids).read_text().splitlines(), strict=True):
        tokens = tokenize(server, text, parse_special=False)
        assert tokens == [int(word) for word in line.split()], text
        assert server.answer("/detokenize", {"tokens": tokens})["content"] == text


def every_pair_merges(noise):
    """A vocabulary in which a cut in any wrong place changes the ids."""
    alphabet = [models.SPELLING[byte] for byte in sorted({*"".join(FRAGMENTS).encode()})]
    merges = [(left, right) for left in alphabet for right in alphabet]
    noise.shuffle(merges)
    tokens = [*models.SPELLING.values(), *map("".join, merges)]
    return tokens, merges


def judge(tokens, merges, rule):
    ids = {token: n for n, token in enumerate(tokens)}
    tokenizer = Tokenizer(BPE(ids, merges, byte_level=True))
    splits = [pre_tokenizers.Split(Regex(pattern)) for pattern in RULES[rule]]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    compiled = tokenizer.compile()
    return lambda text: list(compiled.encode(text).ids)


@pytest.mark.parametrize("rule", RULES)
def test_splits_as_the_regular_expression_does(serve_vocabulary, rule):
    noise = random.Random(rule)
    tokens, merges = every_pair_merges(noise)
    keys = {
        "tokens": tokens,
        "token_type": [models.NORMAL] * len(tokens),
        "merges": [" ".join(pair) for pair in merges],
    }
    server = serve_vocabulary(models.gguf_file.prefixed("tokenizer.ggml", keys), rule)
    expected = judge(tokens, merges, rule)
    for length in [1, 2, 3, 4] * 40 + [2000] * 20:
        text = "".join(noise.choices(FRAGMENTS, k=length))
        assert tokenize(server, text) == expected(text), repr(text)


def test_merges_long_words_as_the_library_does(serve_vocabulary, data):
    """A quadratic merge would need hours for the megabytes."""
    keys = read_vocabulary(data / "tokenizer/qwen3-vocab.gguf.gz")
    merges = [tuple(merge.split(" ")) for merge in keys["tokenizer.ggml.merges"]]
    expected = judge(keys["tokenizer.ggml.tokens"], merges, "qwen2")
    server = serve_vocabulary(keys, "qwen2")
    noise = random.Random(1)
    words = ["".join(noise.choices("aeinrst", k=length)) for length in (15, 16, 17, 33, 5000)]
    for text in [*words, "a" * (1 << 20), " " * 100_001, "=" * 4097]:
        assert tokenize(server, text) == expected(text), text[:40]


def test_control_tokens_are_spelt_only_when_asked(server):
    assert tokenize(server, "<think><|im_end|>") == [models.THINK_OPEN, models.TURN_CLOSE]
    as_text = tokenize(server, "<think><|im_end|>", parse_special=False)
    assert as_text == [models.THINK_OPEN, *b"<|im_end|>"]


def test_opens_a_prompt_with_bos_if_the_file_asks(serve, scripted):
    keys = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": models.END_OF_TEXT}
    server = serve(scripted(**keys), "--context", 256)
    assert tokenize(server, "x") == [*b"x"]
    assert tokenize(server, "x", add_special=True) == [models.END_OF_TEXT, *b"x"]
    reply = server.answer("/v1/completions", {"prompt": "x", "max_tokens": 1})
    assert reply["usage"]["prompt_tokens"] == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model", "llama"),
        ("pre", "tekken"),
        ("merges", ["ab"]),
        ("token_type", [1]),
        ("eos_token_id", 9999),
    ],
)
def test_a_bad_vocabulary_is_refused_by_its_key(trivet, scripted, tmp_path, key, value):
    model = scripted(**{f"tokenizer.ggml.{key}": value})
    command = [*trivet, "serve", model, "--socket", tmp_path / "socket"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"tokenizer.ggml.{key}" in line
