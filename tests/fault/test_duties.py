"""Stopping, the watchdog and systemd, privileges, resident memory and the state folder."""

import errno
import http.client
import json
import os
import random
import re
import signal
import socket
from pathlib import Path

import pytest

from tests.fault.rig import RECORDER_BYTES, TINY
from tests.service.server import wait_for
from tests.service.test_supervision import ENDLESS, HELLO, children, says_hello

COMPLETE = "/v1/completions"


def status_of(pid):
    return dict(re.findall(r"(\w+):\s*(.*)", Path(f"/proc/{pid}/status").read_text()))


def resident_bytes(pid):
    return (
        int(re.search(r"Anonymous: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]) << 10
    )


def begin_to_drain(server):
    """Returns a stream that cannot have finished, and the engine that is held still."""
    engine = server.health()["engine_pid"]
    os.kill(engine, signal.SIGSTOP)
    stream = server.stream(COMPLETE, HELLO)
    for pid in (*children(server).values(), server.process.pid):
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: server.get("/health")[1]["status"] == "stopping")
    return stream, engine


def test_sigterm_lets_an_answer_finish_even_through_a_fault(machine, model):
    server = machine.serve(model, "--drain", 600)
    stream, engine = begin_to_drain(server)
    assert server.get("/health")[0] == 503
    status, reply = server.post(COMPLETE, HELLO)
    assert (status, reply["error"]["code"]) == (503, "stopping")
    os.kill(engine, signal.SIGKILL)
    assert "".join(event["choices"][0]["text"] for event in stream) == "Hello, world"
    assert server.process.wait(60) == 0


@pytest.mark.parametrize("drain", [1, 600])
def test_the_deadline_or_a_second_signal_ends_an_answer_with_an_error(machine, model, drain):
    server = machine.serve(model, "--drain", drain)
    stream, engine = begin_to_drain(server)
    if drain > 1:
        server.process.terminate()
    assert list(stream)[-1]["error"]["code"] == "stopping"
    os.kill(engine, signal.SIGCONT)
    assert server.process.wait(60) == 0


def test_the_watchdog_and_systemd_hear_of_it_all(machine, model, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(60)

        def hear(message):
            while systemd.recv(99) != message:
                pass

        env = {"NOTIFY_SOCKET": systemd.getsockname()}
        server = machine.serve(model, "--watchdog", machine.watchdog, env=env, wait=False)
        hear(b"WATCHDOG=1")
        hear(b"READY=1")
        machine.inject(server, "kill")
        hear(b"STATUS=recovering")
        hear(b"STATUS=ok")
        server.process.terminate()
        hear(b"STOPPING=1")
        assert server.process.wait(60) == 0
    assert re.fullmatch(r"\.+V", machine.watchdog.read_text())


def test_the_front_has_no_privileges_and_none_of_watchs_files(machine, model):
    machine.put("dev/kmsg", "")
    server = machine.serve(model, "--watchdog", machine.watchdog)
    front = children(server)["trivet-front"]
    status = status_of(front)
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
    assert "0" not in status["Uid"].split() or "the front stays user 0" in server.log()
    try:
        held = {path.readlink().name for path in Path(f"/proc/{front}/fd").iterdir()}
    except PermissionError:
        pytest.skip("this user may not list the front's files")
    assert not held & {"watchdog", "recorder", "kmsg"}


@pytest.mark.unsanitized
def test_memory_is_resident_from_the_start_and_flat_over_10000_requests(machine, model):
    server = machine.serve(model, "--context", 16384)
    pool = float(re.search(r"KV pool +(\S+) MiB", server.log())[1]) * 2**20
    pids = [server.process.pid, *children(server).values()]
    try:
        assert resident_bytes(pids[-1]) > pool > 2**22
        before = list(map(resident_bytes, pids))
    except PermissionError:
        pytest.skip("this user may not read the front's memory figures")
    dice = random.Random(1)
    client = http.client.HTTPConnection("trivet")
    client.sock = server.connect()
    for count in range(10000):
        path, body, status = dice.choice(
            [
                (COMPLETE, {**HELLO, "max_tokens": 1, "stream": count % 2 == 0}, 200),
                ("/tokenize", {"content": "ab " * dice.randrange(1000)}, 200),
                (COMPLETE, {**ENDLESS, "temperature": -1}, 400),
            ]
        )
        client.request("POST", path, json.dumps(body).encode())
        response = client.getresponse()
        assert (response.status, bool(response.read())) == (status, True)
    client.close()
    # Only a stack can grow, and only as deep as its first request takes it.
    assert max(resident_bytes(pid) - was for pid, was in zip(pids, before, strict=True)) < 2**18


@pytest.mark.gpu
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_state_folder_is_only_a_warning(machine, number):
    machine.put("disk", number)
    machine.put("state/pipelines.cache", "damaged" * 99)
    server = machine.serve(TINY, "--slots", 1, "--context", 128, device="gpu")
    assert re.search(f"warning: the flight recorder .*{os.strerror(number)}", server.log())
    assert re.search(f"compile the shaders again.*{os.strerror(number)}", server.log())
    assert server.answer(COMPLETE, {"prompt": "a", "max_tokens": 1})["choices"]


@pytest.mark.unsanitized
def test_a_disk_that_fails_later_is_warned_of_once(machine, model):
    server = machine.serve(model, sabotage=True)
    machine.put("disk", errno.EIO)
    for count in (1, 2):
        machine.inject(server, "kill")
        wait_for(lambda count=count: server.health()["recoveries"] == count)
        wait_for(lambda: "cannot save the flight recorder" in server.log())
    assert says_hello(server)
    assert server.stop() == 0
    assert server.log().count("warning") == 1


DAMAGE = {
    "noise": lambda path: path.write_bytes(random.Random(1).randbytes(RECORDER_BYTES + 99)),
    "cut": lambda path: path.write_bytes(b"Trivet flight"),
    "folder": Path.mkdir,
    "pipe": os.mkfifo,
    "link": lambda path: path.symlink_to("../precious"),
    "no folder": lambda path: (path.parent.rmdir(), path.parent.touch()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_corrupt_state_folder_is_only_a_warning(machine, model, damage):
    machine.put("precious", "mine")
    machine.state.mkdir()
    DAMAGE[damage](machine.state / "recorder")
    server = machine.serve(model)
    assert re.search("warning: .*state", server.log())
    assert says_hello(server)
    assert server.stop() == 0
    assert (machine.folder / "precious").read_text() == "mine"
    if damage in {"noise", "cut"}:
        assert re.search(r"ready on.*\d+ tokens in \d+ steps.*stopped", machine.recorded(), re.S)
