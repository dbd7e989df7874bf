"""The fast executors stay close to f32 on a trained model's activations, outliers and all."""

import subprocess

import numpy as np
import pytest
from tokenizers import Tokenizer

from image.models import smollm

BOUNDS = {"smol-rotated": 0.002, "smol-ternary": 0.004}
EXPERTS_BOUND = 0.004
EXPERT_TWINS = ["smol-experts.Q4_K", "smol-experts.Q8_0"]
GPU_PRODUCTS = {"dot": [], "half": ["--gpu-without", "dot"], "sad": ["--board", "bc250"]}


@pytest.fixture(scope="module")
def ids(data):
    tokenizer = Tokenizer.from_file(str(smollm.source("tokenizer.json"))).compile()
    return tokenizer.encode((data / "text/GFDL-1.3.txt").read_text()).ids


@pytest.fixture
def mean_kl(trivet_on, trained, ids, tmp_path):
    def log_probabilities(model, device, tokens, flags=()):
        ids_file, logits_file = tmp_path / "ids", tmp_path / "logits"
        ids_file.write_text(" ".join(map(str, ids[:tokens])))
        options = ["--device", device, "--ids", ids_file, "--logits", logits_file, *flags]
        subprocess.run([*trivet_on(device), "score", trained(model), *options], check=True)
        logits = np.fromfile(logits_file, "<f4").reshape(tokens, -1).astype(np.float64)
        logits_file.unlink()
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def measure(twin, device, tokens, *flags):
        stem, _, kind = twin.partition(".")
        plain = f"{stem}-dense.{kind}" if kind else f"{twin}-summed.F32"
        exact = log_probabilities(plain, "reference", tokens)
        fast = log_probabilities(f"{stem}.{kind or 'PQ2_0'}", device, tokens, flags)
        kl = (np.exp(exact) * (exact - fast)).sum(axis=1).mean()
        print(f"mean KL {kl:.5f}: {twin}, {tokens} tokens, on", device, *flags)
        # Agreement would mean little if the twin itself could not guess a next token.
        assert (exact[:-1].argmax(axis=1) == ids[1:tokens]).mean() > 0.1
        return kl

    return measure


@pytest.mark.parametrize("tokens", [512, pytest.param(1024, marks=pytest.mark.long)])
@pytest.mark.parametrize("twin", BOUNDS)
def test_the_cpu_is_within_its_bound(mean_kl, twin, tokens):
    assert mean_kl(twin, "cpu", tokens) <= BOUNDS[twin]


@pytest.mark.long
@pytest.mark.gpu
@pytest.mark.parametrize("product", GPU_PRODUCTS)
@pytest.mark.parametrize("twin", BOUNDS)
def test_the_gpu_is_within_its_bound(mean_kl, twin, product):
    assert mean_kl(twin, "gpu", 1024, *GPU_PRODUCTS[product]) <= BOUNDS[twin]


@pytest.mark.gpu
@pytest.mark.parametrize("twin", BOUNDS)
def test_the_gpu_is_about_as_close_as_the_cpu(mean_kl, twin):
    """Lavapipe has time for a few tokens only, and the bounds do not hold for the first few."""
    assert mean_kl(twin, "gpu", 32) <= 3 * mean_kl(twin, "cpu", 32)


def test_experts_on_the_cpu_are_within_the_bound(mean_kl):
    assert mean_kl(EXPERT_TWINS[0], "cpu", 256) <= EXPERTS_BOUND


@pytest.mark.long
@pytest.mark.parametrize(
    ("device", "flags"),
    [("cpu", []), ("gpu", ["--batch", "8"]), ("gpu", ["--gpu-without", "dot,matrix"])],
    ids=["cpu", "gpu-narrow", "gpu-wide"],
)
@pytest.mark.parametrize("twin", EXPERT_TWINS)
def test_experts_are_within_the_bound(mean_kl, twin, device, flags):
    assert mean_kl(twin, device, 256, *flags) <= EXPERTS_BOUND
