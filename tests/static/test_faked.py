"""The static program on faked boards. No shader runs, so no run gets past loading."""

import json
import os
from dataclasses import replace

import pytest

from tests.service.server import Server, wait_for
from tests.static.faked import BC250, GIB, MIB, NO_SHADER_RAN, STRIX_HALO, Machine

MEANT = {
    BC250: ("(RADV GFX1013), profile bc250", "graphics"),  # its compute queue is broken
    STRIX_HALO: ("(RADV STRIX_HALO), profile strix-halo", "compute"),
}
STOCK_BC250 = replace(BC250, carve_out=8 * GIB, gtt=3750 * MIB, ram=7500 * MIB)


def bench(machine, model, *flags, **environment):
    result = machine.run("bench", model, "--prefill", 0, "--batch", 1, *flags, **environment)
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_it_picks_the_boards_profile_and_queue(machine, board, tiny):
    device, queue = MEANT[board]
    assert device in bench(machine, tiny)
    assert machine.events("submit") == [["submit", queue]]


def test_a_fence_that_signals_without_the_work_is_a_failure(machine, tiny):
    assert NO_SHADER_RAN in bench(machine, tiny)


def test_a_lost_device_is_reported(machine, tiny):
    assert "the GPU was lost" in bench(machine, tiny, FAKE_GPU_LOST="1").splitlines()[-1]


def test_the_pipeline_cache_spares_the_compiler(machine, tiny):
    def compiled():
        assert NO_SHADER_RAN in bench(machine, tiny)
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
    assert NO_SHADER_RAN in machine.run("serve", bonsai).stderr
    taken = machine.allocated_bytes()
    # The driver's command buffers and code are outside the plan, and within the budget's reserve.
    planned = plan["total_bytes"] - plan["service_bytes"]
    assert planned <= taken < planned + 128 * MIB
    assert taken < board.carve_out + min(board.gtt, board.ram - GIB)


def test_a_dead_gpu_costs_a_reboot_at_once_only_where_no_reset_works(machine, board, tiny):
    sysrq = machine.root / "proc/sysrq-trigger"
    sysrq.touch()
    command = machine.command("serve", tiny, "--reboot", "on", "--system-root", machine.root)
    server = Server(command, machine.root, machine.environment())
    try:
        wait_for(lambda: sysrq.read_text() == "b")
    finally:
        server.stop()
    assert server.log().count(NO_SHADER_RAN) == (1 if board is BC250 else 3)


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
    assert NO_SHADER_RAN in bench(bc250, tiny)


def test_extra_units_are_tried_only_on_a_real_bc250(machine, board, tiny):
    log = bench(machine, tiny, "--extra-cus", "on", "--board", "bc250")
    assert ("needs root, debugfs" if board is BC250 else "is for the BC-250") in log
    assert machine.events("submit") == []
