"""The benchmark is fair only if every type holds the same weights, and those keep sums finite."""

import json
import subprocess
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest

from image.models.gguf_file import Type
from tests.bench import curve, random_model
from tests.bench.random_blocks import LAYOUTS, random_blocks

pytestmark = pytest.mark.unsanitized


def test_the_27b_has_the_real_files_tensors():
    tensors = random_model.Weights(random_model.SHAPES["27B"], Type.PQ2_0).model().values()
    assert len(tensors) == 851
    assert sum(part.nbytes for tensor in tensors for part in tensor.parts) == 7_195_047_936


def test_every_type_gives_the_same_logits(trivet, tmp_path):
    model, ids, output = (tmp_path / name for name in ("model.gguf", "ids", "logits"))
    ids.write_text("11 248000 7")
    logits = []
    for kind in random_model.TERNARY_TYPES:
        random_model.write(model, "2B", Type[kind], rotated=True, layers=4)
        files = ["--ids", ids, "--logits", output]
        subprocess.run([*trivet, "score", model, "--device", "cpu", *files], check=True)
        model.unlink()
        logits.append(np.fromfile(output, "<f4"))
    assert 0.8 < logits[0].std() < 1.25
    for others in logits[1:]:
        np.testing.assert_array_equal(others, logits[0])


def test_random_blocks_have_zero_mean_and_the_wanted_deviation():
    for kind in LAYOUTS:
        blocks = random_blocks(np.random.default_rng(0), kind, 2000, 0.02)
        values = gguf.dequantize(blocks, gguf.GGMLQuantizationType(kind)) / 0.02
        assert abs(values.mean()) < 0.02, kind.name
        assert 0.9 < values.std() < 1.1, kind.name


@pytest.mark.parametrize(
    ("name", "tensors", "gigabytes", "boards"),
    [
        ("qwen3.6-2bit", 733, 11.5, ["bc250", "strix-halo"]),
        ("gpt-oss", 459, 12.1, ["bc250", "strix-halo"]),
        ("coder", 579, 18.6, ["strix-halo"]),
    ],
)
def test_real_sizes_and_the_boards_that_hold_them(
    trivet, tmp_path, name, tensors, gigabytes, boards
):
    model = tmp_path / "model.gguf"
    random_model.write(model, name, hollow=True)
    size = model.stat().st_size
    assert (np.fromfile(model, "<u8", 2)[1], round(size / 1e9, 1)) == (tensors, gigabytes)
    for board in ("bc250", "strix-halo"):
        command = [*trivet, "plan", model, "--board", board, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if board in boards:
            plan = json.loads(done.stdout)
            assert plan["context"] >= 4096
            assert plan["weights_bytes"] <= 1.03 * size
        else:
            assert "use a smaller model" in done.stderr


def test_the_curve_finds_a_fall_and_draws_both_contenders():
    rates = {1: (100, 50), 8: (400, 200), 9: (380, None), 16: (800, 50)}
    cell = {"model": "a<b", "class": "cpu", "work": "decode", "depth": 0, "devices": ["x", "y"]}
    rows = [cell | {"streams": n, "trivet": a, "llama.cpp": b} for n, (a, b) in rates.items()]
    assert curve.summary(rows).endswith("trivet 5% at 9, llama.cpp 75% at 16")
    lines = ElementTree.fromstring(curve.draw(rows)).findall(".//{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [4, 3]
