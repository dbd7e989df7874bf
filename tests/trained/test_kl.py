"""The fast executors stay close to f32 on a trained model's activations, outliers and all."""

import subprocess

import numpy as np
import pytest
from tokenizers import Tokenizer

from image.models import smollm

BOUNDS = {"smol-rotated": 0.002, "smol-ternary": 0.004}
SHORT = {"cpu": 128, "gpu": 32}  # tokens in `make test`; `make kl` scores 1024


@pytest.fixture(scope="module")
def ids(data):
    tokenizer = Tokenizer.from_file(str(smollm.source("tokenizer.json")))
    text = (data / "text/GFDL-1.3.txt").read_text()
    return tokenizer.encode(text[text.index("The purpose of this License") :]).ids


def log_probabilities(command, model, device, ids, folder):
    (folder / "ids").write_text(" ".join(map(str, ids)))
    files = ["--ids", folder / "ids", "--logits", folder / "logits"]
    subprocess.run([*command, "score", model, "--device", device, *files], check=True)
    logits = np.fromfile(folder / "logits", "<f4").reshape(len(ids), -1).astype(np.float64)
    (folder / "logits").unlink()
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


@pytest.mark.parametrize("twin", BOUNDS)
@pytest.mark.parametrize("device", SHORT)
def test_mean_kl_from_the_reference(
    trivet, trivet_on, trained, ids, twin, device, request, tmp_path
):
    ids = ids[: request.config.getoption("kl_tokens") or SHORT[device]]
    exact = log_probabilities(trivet, trained(f"{twin}-summed.F32"), "reference", ids, tmp_path)
    fast = log_probabilities(trivet_on(device), trained(f"{twin}.PQ2_0"), device, ids, tmp_path)

    kl = (np.exp(exact) * (exact - fast)).sum(axis=1).mean()
    perplexity = np.exp(-exact[np.arange(len(ids) - 1), ids[1:]].mean())
    print(f"{twin} on {device}, {len(ids)} tokens: mean KL {kl:.5f}, perplexity {perplexity:.1f}")
    assert perplexity < 200, "the reference itself does not read English"
    assert kl <= BOUNDS[twin]
