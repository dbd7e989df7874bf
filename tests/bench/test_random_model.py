"""The benchmark is fair only if every type holds the same weights, and those keep sums finite."""

import subprocess

import numpy as np
import pytest

from image.models.gguf_file import Type
from tests.bench import random_model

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
