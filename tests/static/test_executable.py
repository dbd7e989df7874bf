"""The shipped file, build/trivet-static."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.model.oracle import IDS, is_close
from tests.service.server import Server
from tests.static.faked import BUILD

SHIPPED, WITH_SYMBOLS = BUILD / "trivet-static", BUILD / "static/trivet"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def functions():
    names = re.findall(r"^\w+ [tTwW] (\S+)$", output("nm", WITH_SYMBOLS), re.MULTILINE)
    assert {"radv_CreateDevice", "aco_compile_shader", "amdgpu_device_initialize"} <= set(names)
    return names


def test_it_is_under_25_mb():
    assert SHIPPED.stat().st_size < 25_000_000


def test_it_asks_for_no_other_file():
    segments = set(re.findall(r"^  ([A-Z_]+) +0x", output("readelf", "-lW", SHIPPED), re.MULTILINE))
    assert "LOAD" in segments
    assert not segments & {"INTERP", "DYNAMIC"}


@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(r"volkInitialize$|loader_", id="loader"),
        pytest.param(r"LLVM|_ZN4llvm|ac_llvm", id="LLVM"),
        pytest.param(
            r"drmMode|xcb_|wl_|wsi_(?!common_(create_swapchain_image|get_memory)$)", id="display"
        ),
        pytest.param(r"_*dl(open|sym)", id="dlopen"),
        pytest.param(r"__wrap_", id="fake"),
        pytest.param(r"__libc_start_call_main|gnu_get_libc", id="glibc"),
    ],
)
def test_it_holds_no(functions, pattern):
    assert [name for name in functions if re.match(pattern, name)] == []


def test_its_cpu_code_gives_llama_cpps_logits(data, tiny, tmp_path):
    ids, logits = tmp_path / "ids", tmp_path / "logits"
    ids.write_text(" ".join(map(str, IDS)))
    output(SHIPPED, "score", tiny, "--device", "cpu", "--ids", ids, "--logits", logits)
    expected = np.fromfile(data / "tiny/qwen35-had1-mtp.logits.f32", "<f4").reshape(24, -1)
    assert is_close("cpu", np.fromfile(logits, "<f4").reshape(24, -1), expected)


@pytest.mark.skipif(
    any(Path("/sys/bus/pci/drivers/amdgpu").glob("*:*")), reason="this machine has an AMD GPU"
)
def test_it_serves_on_the_cpu_where_there_is_no_amd_gpu(tiny, tmp_path):
    server = Server(
        [SHIPPED, "serve", tiny, "--context", 256, "--state-dir", tmp_path], tmp_path, {}
    )
    try:
        assert server.wait_until_ready().health()["device"].startswith("CPU")
        request = {"prompt": [1, 2, 3], "max_tokens": 5, "ignore_eos": True}
        assert server.answer("/v1/completions", request)["usage"]["completion_tokens"] == 5
        assert "Vulkan finds no GPU" in server.log()
    finally:
        assert server.stop() == 0
