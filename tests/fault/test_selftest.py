"""The self-test, on machines and GPUs that are faulty in one way each."""

import json
import os
import struct
import subprocess

import pytest
import xxhash

from tests.fault.rig import TINY, spoil_order
from tests.service.server import wait_for

CARD = "sys/bus/pci/drivers/amdgpu/0000:04:00.0"
ROUTING_REGISTER = 0x403FF0000000935C

UNITS = spoil_order("first_quad", "TASK", 2, 2)
WIDE_TERNARY = spoil_order("masked_sad", "COLUMNS", 4, 4)
DOT_PRODUCTS = spoil_order("masked_sad", "PRODUCT", 1, 1)
SAMPLER = spoil_order("found_byte", "VOCABULARY", 1, 1 << 20)


def selftest(machine, *flags, device="gpu"):
    """The exit status, and each line's verdict and text by check."""
    result = machine.run(
        "selftest", *flags, "--json", "--system-root", machine.folder, device=device
    )
    report = json.loads(result.stdout)
    assert report["passed"] == (result.returncode == 0), result.stderr
    lines = {}
    for line in report["checks"]:
        lines.setdefault(line["check"], []).append(f"{line['verdict']} {line['text']}")
    return result.returncode, {check: "\n".join(texts) for check, texts in lines.items()}


@pytest.fixture
def bc250(machine):
    """Lavapipe passes for a BC-250 that is set up as it should be. Gives its registers."""
    files = {
        "pci": 0x13FE,
        f"{CARD}/vendor": "0x1002",
        f"{CARD}/device": "0x13fe",
        f"{CARD}/mem_info_gtt_total": 16 << 30,
        f"{CARD}/hwmon/hwmon0/temp1_input": 61000,
        f"{CARD}/hwmon/hwmon0/freq1_input": 1500_000_000,
        f"{CARD}/hwmon/hwmon0/in0_input": 906,
        f"{CARD}/hwmon/hwmon0/power1_average": 101_000_000,
        "proc/meminfo": "MemTotal:       15564800 kB",
        "sys/module/amdgpu/parameters/gpu_recovery": 0,
        "sys/class/watchdog/watchdog0/identity": "SP5100 TCO timer",
        "sys/class/watchdog/watchdog0/timeout": 60,
    }
    for name, value in files.items():
        machine.put(name, f"{value}\n")
    registers = os.memfd_create("registers")  # no disk holds a file of 2^62 bytes
    folder = machine.folder / "sys/kernel/debug/dri/0000:04:00.0"
    folder.mkdir(parents=True)
    (folder / "amdgpu_regs").symlink_to(f"/proc/{os.getpid()}/fd/{registers}")
    yield registers
    os.close(registers)


def test_it_needs_no_model_and_prints_a_verdict_a_line(machine):
    result = machine.run("selftest", device="cpu")
    assert result.returncode == 0, result.stderr
    lines = [line.split()[:2] for line in result.stdout.splitlines()]
    assert {verdict for verdict, _ in lines} == {"PASS", "WARN"}
    assert ["PASS", "kernels"] in lines
    assert ["PASS", "answer"] in lines


@pytest.mark.parametrize("name", ["gpt-oss.MXFP4", "maple.TQ1_0", "qwen3next.Q2_0"])
def test_sound_kernels_pass_with_experts(machine, name):
    status, lines = selftest(machine, TINY.with_name(f"{name}.gguf"), device="cpu")
    assert status == 0
    assert lines["kernels"].startswith("PASS")


def test_what_cannot_be_opened_fails(machine):
    status, lines = selftest(machine, machine.folder / "none.gguf", device="cpu")
    assert (status, list(lines)) == (1, ["open"])


def test_a_pinned_hash_is_the_files_xxh128(machine):
    model, content = machine.folder / "model.gguf", bytearray(TINY.read_bytes())
    model.write_bytes(content)
    pin = ("--model-hash", xxhash.xxh128_hexdigest(content).upper())
    assert "as pinned" in selftest(machine, model, *pin, device="cpu")[1]["hash"]
    content[-1000] ^= 1
    model.write_bytes(content)
    status, lines = selftest(machine, model, *pin, device="cpu")
    assert status == 1
    assert lines["hash"].startswith("FAIL")

    # No reboot would mend the file.
    server = machine.serve(model, *pin, "--reboot", "on", wait=False)
    wait_for(lambda: "nothing is left to try" in server.log())
    assert "FAIL hash" in server.log()
    assert machine.sysrq.read_text() == ""


@pytest.mark.gpu
def test_a_sound_board_passes(machine, bc250):
    status, lines = selftest(machine, TINY, "--extra-cus", "on", "--watchdog", machine.watchdog)
    assert status == 0
    warned = {check for check, text in lines.items() if not text.startswith("PASS")}
    assert warned == {"device", "bandwidth"}  # as lavapipe is no GPU
    assert lines["sensors"] == "PASS 61 C, 1500 MHz, 906 mV, 101 W"
    assert lines["watchdog"] == "PASS SP5100 TCO timer, after 60 s"
    assert "with the extra units on" in lines["units"]
    assert os.pread(bc250, 1, ROUTING_REGISTER) == b"\x1f"
    assert machine.watchdog.read_text() == ""


@pytest.mark.gpu
@pytest.mark.usefixtures("bc250")
def test_a_board_that_is_badly_set_up_gets_each_remedy(machine):
    machine.put("proc/sys/kernel/osrelease", "6.17.9-300.fc43.x86_64\n")
    machine.put("sys/module/amdgpu/parameters/gpu_recovery", "-1\n")
    machine.put(f"{CARD}/iommu_group/type", "DMA\n")
    machine.put(f"{CARD}/mem_info_gtt_total", 15564800 << 9)
    machine.put(f"{CARD}/hwmon/hwmon0/temp1_input", 88000)
    status, lines = selftest(machine, TINY, "--watchdog", machine.folder / "absent")
    assert status == 0
    assert [line.split("; ")[-1] for line in lines["linux"].splitlines()] == [
        "boot 6.18.9 or later",
        "boot with amdgpu.gpu_recovery=0",
        "boot with amd_iommu=off",
        "boot with ttm.pages_limit=3891200",
    ]
    assert lines["sensors"].startswith("WARN 88 C, and the limit is 85")
    assert "sp5100_tco" in lines["watchdog"]


@pytest.mark.gpu
@pytest.mark.parametrize(("spoil", "check"), [(UNITS, "units"), (WIDE_TERNARY, "kernels")])
def test_extra_units_that_miscompute_are_switched_off(machine, bc250, spoil, check):
    machine.put("spoil", spoil)
    status, lines = selftest(machine, TINY, "--extra-cus", "on")
    assert status == 0
    warning, verdict = lines[check].splitlines()
    assert "the extra units are off again" in warning
    assert verdict.startswith("PASS")
    assert os.pread(bc250, 1, ROUTING_REGISTER) == b"\x07"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("order", "value", "check", "words"),
    [
        ("spoil", UNITS, "units", "16 of 16 workgroups miscomputed"),
        ("always", "stuck", "memory", "lost a pattern at byte 4096"),
        ("always", "lost", "units", "the GPU was lost"),
        ("spoil", SAMPLER, "kernels", "the head (op 9) is wrong at width 1"),
    ],
)
def test_a_fault_that_nothing_mends_fails(machine, order, value, check, words):
    machine.put(order, value)
    status, lines = selftest(machine, TINY)
    assert status == 1
    assert list(lines)[-1] == check
    assert lines[check].startswith("FAIL")
    assert words in lines[check]


@pytest.mark.gpu
def test_a_wrong_kernel_is_replaced_in_every_engine(machine):
    def answer():
        return server.answer(
            "/v1/completions", {"prompt": [3, 4, 5, 6], "max_tokens": 8, "seed": 1}
        )

    server = machine.serve(TINY, device="gpu")
    sound = answer()["choices"]
    assert server.stop() == 0

    machine.put("spoil", WIDE_TERNARY)
    server = machine.serve(TINY, device="gpu")
    assert "is wrong at width 4; another choice for ternary passes" in server.log()
    assert answer()["choices"] == sound
    machine.inject(server, "kill")
    wait_for(lambda: server.health()["recoveries"] == 1)
    assert answer()["choices"] == sound


@pytest.mark.gpu
def test_wrong_arithmetic_is_replaced(machine):
    machine.put("spoil", DOT_PRODUCTS)
    status, lines = selftest(machine, TINY)
    assert status == 0
    assert "another choice for the inner product passes" in lines["kernels"]


@pytest.mark.gpu
def test_each_start_must_repeat_the_answer_of_the_first(machine):
    assert "earlier" not in selftest(machine, TINY)[1]["answer"]
    assert "as at an earlier start" in selftest(machine, TINY)[1]["answer"]

    record = machine.state / "known-answer"
    key, answer, _ = struct.unpack("<3Q", record.read_bytes())
    other = struct.pack("<Q", answer ^ 1)
    record.write_bytes(struct.pack("<Q8sQ", key, other, xxhash.xxh3_64_intdigest(other, key)))
    status, lines = selftest(machine, TINY)
    assert status == 1
    assert f"was {answer ^ 1:016x} at an earlier start" in lines["answer"]

    record.write_bytes(struct.pack("<Q8sQ", key, other, 0))  # damaged, which is no fault of the GPU
    assert selftest(machine, TINY)[0] == 0


def test_every_start_logs_it_and_the_console_repeats_it(machine, trivet):
    server = machine.serve(TINY)
    assert "PASS kernels" in server.log()
    wait_for(lambda: "PASS answer" in machine.recorded())
    command = [*trivet, "ctl", "--socket", server.socket, "selftest"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert "PASS hash" in result.stdout
    wait_for(lambda: server.health()["status"] == "ok")
