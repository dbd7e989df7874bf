"""The static program on faked boards. No shader runs, so every token is 0."""

import json
import os
import re
import subprocess
from dataclasses import replace

import pytest

from image.models.gguf_file import Type
from tests.bench import random_model
from tests.bench.shapes import SHAPES
from tests.service.server import Server, wait_for
from tests.static.faked import BC250, GIB, MIB, NO_SERIAL, RDNA1, STRIX_HALO, STRIX_POINT, Machine

MEANT = {
    BC250: ("GFX1013", "graphics"),  # its compute queue is broken
    STRIX_HALO: ("STRIX_HALO", "compute"),
    RDNA1: ("NAVI10", "compute"),
    STRIX_POINT: ("STRIX1", "compute"),
}
ONE_STREAM = ("--prefill", 0, "--batch", 1)
STOCK_BC250 = replace(BC250, carve_out=8 * GIB, gtt=3750 * MIB, ram=7500 * MIB)


def bench(machine, model, *flags):
    """The log of a run that gets no further than its first submission."""
    result = machine.kill_jobs().run("bench", model, *ONE_STREAM, *flags)
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("board", MEANT, ids=lambda board: board.name)
def test_steps_go_to_the_boards_queue_in_its_profile(machine, board, tiny):
    chip, queue = MEANT[board]
    result = machine.run("bench", tiny, *ONE_STREAM, "--tokens", 50, "--repeats", 1)
    assert result.returncode == 0, result.stderr
    assert f"(RADV {chip}), profile {board.name}" in result.stderr
    submissions = machine.events("submit")
    assert {words[1] for words in submissions} == {queue}
    assert sum(int(dispatches) > 20 for _, _, dispatches in submissions) >= 50  # steps' layers


def test_a_fence_that_signals_without_the_work_is_a_failure(machine, tiny):
    assert NO_SERIAL in bench(machine, tiny)


def test_a_lost_device_is_reported(machine, tiny):
    (machine.root / "lost").touch()
    assert "the GPU was lost" in bench(machine, tiny).splitlines()[-1]


def test_the_self_test_refuses_a_gpu_that_computes_nothing(machine, tiny):
    result = machine.run("selftest", tiny)
    assert result.returncode == 1
    assert re.search(r"FAIL units +(\d+) of \1 workgroups miscomputed", result.stdout)


@pytest.mark.parametrize(("fault", "cause"), [("lost", "the GPU was lost"), ("killed", NO_SERIAL)])
def test_an_answer_outlasts_a_fault_in_mid_service(machine, tiny, fault, cause):
    command = machine.command("serve", tiny, "--slots", 1, "--cpu-fallback", "off")
    (machine.root / "trusted").touch()
    server = Server(command, machine.root, machine.environment())
    try:
        first = server.wait_until_ready().health()
        (machine.root / fault).touch()
        request = {"prompt": [1, 2, 3], "max_tokens": 5, "ignore_eos": True}
        waiting = server.send("/v1/completions", request)
        wait_for(lambda: cause in server.log())
        (machine.root / fault).unlink()
        assert json.load(waiting.getresponse())["usage"]["completion_tokens"] == 5
        assert server.health()["device"] == first["device"]
        assert server.health()["engine_pid"] != first["engine_pid"]
    finally:
        assert server.stop() == 0


def test_the_pipeline_cache_spares_the_compiler(machine, tiny):
    def compiled():
        assert NO_SERIAL in bench(machine, tiny)
        return len(machine.events("compile"))

    first = compiled()
    cache = machine.state / "pipelines.cache"
    assert first > 10
    assert compiled() == 1  # the driver's own shader for copies
    cache.write_bytes(cache.read_bytes()[:-100])
    assert compiled() == first


@pytest.mark.parametrize(
    "board", [BC250, STOCK_BC250, STRIX_HALO], ids=["bc250", "bc250-stock-bios", "strix-halo"]
)
def test_serve_lays_out_the_27b(machine, board, bonsai):
    plan = json.loads(machine.run("plan", bonsai, "--json").stdout)
    assert plan["context"] >= 32768
    assert NO_SERIAL in machine.kill_jobs().run("serve", bonsai).stderr
    taken = machine.allocated_bytes()
    # The driver's command buffers and code are outside the plan, and within the budget's reserve.
    planned = plan["total_bytes"] - plan["service_bytes"]
    assert planned <= taken < planned + 128 * MIB
    assert taken < board.carve_out + min(board.gtt, board.ram - GIB)


def test_a_dead_gpu_costs_a_reboot_at_once_only_where_no_reset_works(machine, board, tiny):
    sysrq = machine.root / "proc/sysrq-trigger"
    sysrq.touch()
    machine.kill_jobs()
    command = machine.command("serve", tiny, "--reboot", "on", "--system-root", machine.root)
    (machine.root / "trusted").touch()
    server = Server(command, machine.root, machine.environment())
    try:
        wait_for(lambda: sysrq.read_text() == "b")
    finally:
        server.stop()
    assert server.log().count(NO_SERIAL) == (1 if board is BC250 else 3)


def test_100_gb_load_through_a_small_window(tmp_path):
    """Each matrix of experts is 4.5 GiB, more than one allocation holds."""
    model, machine = tmp_path / "huge.gguf", Machine(tmp_path, STRIX_HALO)
    sizes = {"width": 4096, "ffn": 4096, "experts": (512, 8), "vocabulary": 1024}
    shape = replace(SHAPES["coder"], mix={"": Type.Q4_K}, **sizes)
    random_model.write(model, shape, layers=7, hollow=True)
    model_bytes = model.stat().st_size
    assert model_bytes > 100e9
    command = machine.command("bench", model, *ONE_STREAM, "--tokens", 1, "--repeats", 1)
    with subprocess.Popen(command, env=machine.environment()) as process:
        _, status, usage = os.wait4(process.pid, 0)
    model.unlink()
    assert status == 0
    assert model_bytes <= machine.allocated_bytes() < 1.01 * model_bytes
    assert usage.ru_maxrss << 10 < 512 * MIB  # most of it the compiler's


def test_a_model_too_large_is_refused_before_memory_is_taken(tmp_path, bonsai):
    machine = Machine(tmp_path, replace(BC250, gtt=4 * GIB))
    assert "the model needs at least" in bench(machine, bonsai)
    assert machine.allocated_bytes() < 64 * MIB


@pytest.fixture
def clock_commands(bc250):
    """Returns what has been written to the overdrive file."""
    os.mkfifo(bc250.card / "pp_od_clk_voltage")
    pipe = os.open(bc250.card / "pp_od_clk_voltage", os.O_RDONLY | os.O_NONBLOCK)
    yield lambda: os.read(pipe, 4096).decode().splitlines()
    os.close(pipe)


def test_clocks_move_only_when_asked(bc250, clock_commands, tiny):
    assert "the GPU is at 60 C; work slows above 85" in bench(bc250, tiny)
    assert bc250.run("plan", tiny, "--clocks", "fast").returncode == 0
    assert clock_commands() == []
    assert "work slows above 70" in bench(bc250, tiny, "--clocks", "fast", "--heat-limit", 70)
    assert clock_commands() == ["vc 0 1000 925", "c", "vc 0 1700 925", "c"]


@pytest.mark.parametrize("flags", [("--clocks", "fastest"), ("--extra-cus", "on")])
def test_no_more_heat_without_a_thermometer(bc250, clock_commands, tiny, flags):
    (bc250.card / "hwmon/hwmon0/temp1_input").write_text("655000\n")
    assert "need a working thermometer" in bench(bc250, tiny, *flags)
    assert clock_commands() == []
    assert NO_SERIAL in bench(bc250, tiny)


def test_extra_units_are_tried_only_on_a_real_bc250(machine, board, tiny):
    log = bench(machine, tiny, "--extra-cus", "on", "--board", "bc250")
    assert ("needs root, debugfs" if board is BC250 else "is for the BC-250") in log
    assert machine.events("submit") == []
