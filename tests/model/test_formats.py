"""The decoders and their codebooks against the gguf package's."""

import ctypes
import subprocess
from ctypes import POINTER, c_char_p, c_size_t, c_uint32, c_void_p

import gguf
import numpy as np
import pytest

from image.models.gguf_file import dense
from tests.conftest import ROOT
from tests.model import codebooks
from tests.model.oracle import BLOCK_TYPES, Model, random_matrix

pytestmark = pytest.mark.unsanitized


class Codebook(ctypes.Structure):
    _fields_ = (("entries", c_uint32), ("width", c_uint32), ("values", c_void_p))


class Format(ctypes.Structure):
    _fields_ = (
        ("id", c_uint32),
        ("name", c_char_p),
        ("sizes", c_uint32 * 3),
        ("decode", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)),
        ("read_trits", c_void_p),
        ("codebook", POINTER(Codebook)),
    )


@pytest.fixture(scope="module")
def find_format(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / "formats.so"
    flags = ["-O1", "-march=x86-64-v3", "-ffp-contract=off", "-shared", "-fPIC", f"-I{ROOT}"]
    subprocess.run(["cc", *flags, *ROOT.glob("kernels/format*.c"), "-o", path], check=True)
    find = ctypes.CDLL(path).format_find
    find.restype = POINTER(Format)
    return lambda name: find(gguf.GGMLQuantizationType[name].value).contents


def test_random_blocks_decode_as_in_the_package(find_format):
    for name in BLOCK_TYPES:
        ours, kind = find_format(name), gguf.GGMLQuantizationType[name]
        assert (ours.name.decode(), *ours.sizes[:2]) == (name, *gguf.GGML_QUANT_SIZES[kind])
        blocks = np.random.default_rng(0).integers(0, 256, (4099, ours.sizes[1]), np.uint8)
        with np.errstate(all="ignore"):  # random scales include infinities and NaNs
            expected = gguf.dequantize(blocks, kind)
        values = np.zeros_like(expected)
        ours.decode(values.ctypes.data, blocks.ctypes.data, values.size)
        np.testing.assert_array_equal(values, expected, name)


def test_codebooks_are_the_packages(find_format):
    tables = codebooks.tables()
    for name, table in (tables | {"IQ4_XS": tables["IQ4_NL"]}).items():
        ours = find_format(name).codebook.contents
        assert (ours.entries, ours.width) == table.shape, name
        assert ctypes.string_at(ours.values, table.size) == table.tobytes(), name


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.long] * (kind != "IQ2_XXS")) for kind in BLOCK_TYPES],
)
@pytest.mark.parametrize("device", ["gpu"])
def test_the_shaders_decode_as_the_package_does(logits, tmp_path, device, kind):
    """Layers add nothing and token t is unit vector t, so its logits are the head's column t."""
    model = Model(kind="F16", head=32, heads=2)
    for name, tensor in model.tensors.items():
        model.tensors[name] = dense(np.full(tensor.shape, "norm" in name, np.float32))
    rows, width = model.tensors["output.weight"].shape
    model.tensors["token_embd.weight"] = dense(np.eye(rows, width) * width**0.5)
    model.tensors["output.weight"], weights = random_matrix(model.random, rows, width, kind)
    columns = logits(model.write(tmp_path / "model.gguf"), device, ids=range(width)) / width**0.5
    # Shaders round to f16. One wrong level of Q8_0, the finest type, is 0.008 of the largest.
    np.testing.assert_allclose(columns.T, weights, 0, 0.002 * np.abs(weights).max())
