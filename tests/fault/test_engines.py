"""Engines that die, hang or miscompute, and the ladder that watch climbs."""

import contextlib
import os
import re
import signal

import pytest

from tests.fault.rig import TINY
from tests.fault.soak import STREAMS, Soak, kinds
from tests.service.server import wait_for
from tests.service.test_supervision import ENDLESS, HELLO, children, says_hello

COMPLETE = "/v1/completions"
SHORT = {"prompt": "abc", "max_tokens": 4, "ignore_eos": True}
SMALL = ["--slots", 1, "--context", 128]


def status_becomes(server, status):
    wait_for(lambda: server.health()["status"] == status)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_no_fault_loses_a_request_or_changes_an_answer(machine, device):
    soak = Soak(machine, device, seed=7, tokens=10, silence=1)
    # A stopped engine is the same on both devices, and takes a second to notice.
    faults = [kind for kind in kinds(device) if (kind, device) != ("stop", "gpu")]
    soak.dice.shuffle(faults)
    assert soak.run(faults) >= STREAMS
    assert sorted(soak.injected) == sorted(faults)
    assert len(set(map(str, soak.unfaulted))) == STREAMS


def test_a_request_that_kills_engines_fails_alone(machine, model):
    server = machine.serve(model, "--slots", 4)
    engine = server.health()["engine_pid"]
    os.kill(engine, signal.SIGSTOP)  # so that all four are in the first step
    bodies = [HELLO, {**HELLO, "prompt": "a~"}, HELLO, {**ENDLESS, "max_tokens": 3000}]
    streams = [server.stream(COMPLETE, body) for body in bodies]
    os.kill(engine, signal.SIGCONT)
    first, poisoned, third, long = map(list, streams)
    assert poisoned[-1]["error"]["code"] == "engine_lost"
    texts = ["".join(it["choices"][0]["text"] for it in events) for events in (first, third, long)]
    assert texts == ["Hello, world", "Hello, world", "tick tock " * 1500]
    assert says_hello(server)
    assert (server.health()["status"], server.health()["recoveries"]) == ("ok", 5)


@pytest.mark.gpu
def test_a_gpu_that_dies_while_idle_is_noticed_and_the_cpu_takes_over(machine):
    server = machine.serve(TINY, *SMALL, device="gpu")
    machine.put("always", "lost")
    wait_for(lambda: server.get("/health")[0] == 503)
    assert server.answer(COMPLETE, SHORT)["usage"]["completion_tokens"] == 4  # it was held
    status, health = server.get("/health")
    assert (status, health["status"], health["device"][:3]) == (200, "degraded", "CPU")
    assert server.log().count("lost the engine") == 4


@pytest.mark.gpu
def test_without_a_fallback_it_fails_and_starves_the_watchdog_until_the_gpu_is_back(machine):
    flags = ["--cpu-fallback", "off", "--watchdog", machine.watchdog]
    server = machine.serve(TINY, *SMALL, *flags, device="gpu")
    machine.put("always", "serial")
    status, reply = server.post(COMPLETE, SHORT)
    assert (status, reply["error"]["code"]) == (503, "engine_failed")
    assert server.health()["status"] == "failed"
    fed, starts = machine.watchdog.read_text(), server.log().count("lost the engine")
    wait_for(lambda: server.log().count("lost the engine") == starts + 2)  # 1.2 s of back-off
    assert machine.watchdog.read_text() == fed
    assert machine.sysrq.read_text() == ""
    machine.remove("always")
    status_becomes(server, "ok")
    wait_for(lambda: machine.watchdog.read_text() != fed)


@pytest.mark.gpu
def test_a_reboot_tells_the_clients_and_leaves_the_evidence(machine):
    kernel = ["6,1,5,-;usb 1-1: new device", "3,2,9,-;amdgpu: ring gfx \x1b[2Jtimeout", " DEVICE=x"]
    machine.put("dev/kmsg", "\n".join(kernel) + "\n")
    dump = "**** AMDGPU Device Coredump ****\n" + "register\n" * 9999
    machine.put("sys/class/drm/card0/device/devcoredump/data", dump)
    server = machine.serve(TINY, *SMALL, "--reboot", "on", device="gpu")
    machine.put("always", "timeout")
    events = list(server.stream(COMPLETE, {**SHORT, "prompt": "my secret"}))
    assert events[-1]["error"]["code"] == "rebooting"
    wait_for(lambda: machine.sysrq.read_text() == "b")

    recorded = machine.recorded()
    assert re.search("missed its deadline.*only a reboot can help.*rebooting now", recorded, re.S)
    assert recorded.count("amdgpu: ring gfx ?[2Jtimeout") == 1
    assert "AMDGPU Device Coredump" in recorded
    assert recorded.count("register") < 200
    assert not re.search("usb|DEVICE|secret", recorded)

    machine.boot()
    assert "ended by our own reboot; failed boots in a row: 1" in machine.serve(TINY, *SMALL).log()


@pytest.mark.unsanitized
def test_an_engine_that_will_not_die_is_not_doubled(machine, model, tmp_path):
    rebooter = type(machine)(tmp_path / "other", machine.trivet)
    with contextlib.ExitStack() as stack:
        stack.callback(rebooter.boot)
        server = machine.serve(model, sabotage=True)
        for each, its in (
            (machine, server),
            (rebooter, rebooter.serve(model, "--reboot", "on", sabotage=True)),
        ):
            each.put("undead", its.health()["engine_pid"])
            each.inject(its, "kill")
        wait_for(lambda: rebooter.sysrq.read_text() == "b")
    status_becomes(server, "failed")
    assert "will not die" in server.log()
    assert server.log().count("scripted (llama) on") == 1
    assert machine.sysrq.read_text() == ""
    machine.remove("undead")
    status_becomes(server, "ok")
    assert says_hello(server)


def test_failed_boots_lead_to_stock_clocks_then_the_cpu_and_a_clean_stop_forgives(machine, model):
    def boot():
        machine.boot()
        no_gpu = {"VK_DRIVER_FILES": "/nowhere"}
        server = machine.serve(model, "--clocks", "fast", device="auto", env=no_gpu)
        wait_for(lambda: machine.entries() and "ready on" in machine.entries()[-1].text)
        return server.health()["status"], re.findall("falling back to (.*)", server.log())

    stock = ("degraded", ["stock clocks and compute units"])
    assert [boot() for _ in range(5)] == [("ok", [])] * 2 + [stock] * 2 + [
        ("degraded", ["the CPU"])
    ]
    assert "a power cut or a freeze; failed boots in a row: 4" in machine.servers[-1].log()
    assert machine.servers[-1].stop() == 0
    assert boot() == ("ok", [])


def test_a_silent_front_is_replaced_and_the_engine_is_not_blamed(machine, model):
    server = machine.serve(model, "--silence", 2, "--slots", 1)
    before = children(server)
    stream = server.stream(COMPLETE, ENDLESS)
    os.kill(before["trivet-front"], signal.SIGSTOP)
    assert says_hello(server)
    assert "the front process was silent for 2 s" in server.log()
    assert server.health()["engine_pid"] == before["trivet-engine"]
    stream.close()
