"""From "ready" to exit, nothing but a Vulkan driver allocates, in any of the three processes."""

import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.console.wires import Bridge, Cable, Terminal
from tests.service import models
from tests.service.server import wait_for

pytestmark = pytest.mark.unsanitized  # ASan has a malloc of its own

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
MESSAGES = [{"role": "system", "content": "Ünïcödé"}, {"role": "user", "content": "Hi 1e-9\n"}]
SAMPLING = {
    "temperature": 0.9,
    "top_k": 30,
    "top_p": 0.8,
    "min_p": 0.01,
    "presence_penalty": 0.5,
    "frequency_penalty": 0.5,
    "repeat_penalty": 1.1,
    "logit_bias": {"65": 2.5},
    "ignore_eos": True,
}


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    library = tmp_path_factory.mktemp("build") / "spy.so"
    source = Path(__file__).with_name("allocation_spy.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def spied(serve, spy, tmp_path):
    """Serves, sends traffic and stops. Returns the words of the spy's lines, by kind."""

    def run(model, traffic, device="cpu", more_flags=(), **variables):
        log, key = tmp_path / "spy.log", tmp_path / "key"
        key.write_text("sesame")
        env = {**os.environ, "LD_PRELOAD": str(spy), "SPY_LOG": str(log), **variables}
        flags = ["--slots", 3, "--context", 384, "--threads", 2]
        flags += ["--listen", "127.0.0.1:0", "--key-file", key, *more_flags]
        server = serve(model, *flags, device=device, env=env)
        traffic(server)
        assert server.stop() == 0
        lines = {"ready": [], "driver": [], "allocation": []}
        for kind, *words in map(str.split, log.read_text().splitlines()):
            lines[kind].append(tuple(words))
        return lines

    return run


def engine_traffic(server):
    """Steps of many widths, a pool that runs out, cancels, and a new engine in mid-stream."""
    for length in (1, 2, 7, 33, 130):
        server.answer(COMPLETE, {"prompt": "x" * length, "max_tokens": 2, "temperature": 0})
    request = {"prompt": "y" * 122, "max_tokens": 12, **SAMPLING}
    for stream in [server.stream(COMPLETE, {**request, "seed": seed}) for seed in range(5)]:
        assert list(stream)[-1]["choices"][0]["finish_reason"] == "length"
    server.send(COMPLETE, {"prompt": "z" * 200}).close()
    stream = server.stream(COMPLETE, {"prompt": "a", **SAMPLING, "top_k": 0})
    next(stream)
    stream.close()
    stream = server.stream(COMPLETE, request)
    os.kill(server.health()["engine_pid"], signal.SIGKILL)
    list(stream)
    wait_for(lambda: server.health()["recoveries"] == 1)
    server.answer(COMPLETE, {"prompt": "b", "max_tokens": 2, **SAMPLING})


def front_traffic(server):
    """Every route, with good requests and bad, on both sockets."""
    for script in ("hello", "thought", "euro", "escapes", "long"):
        request = {"messages": MESSAGES, "stop": ["!", "never"], **models.play(script)}
        server.answer(CHAT, request)
        list(server.stream(CHAT, {**request, "stream_options": {"include_usage": True}}))
    tokens = server.answer("/tokenize", {"content": "Grüße, e\u0301! " * 20000})["tokens"]
    server.answer("/detokenize", {"tokens": tokens[:999]})
    server.answer("/apply-template", {"messages": MESSAGES})
    assert server.get("/v1/models")[0] == 200
    assert server.get("/nowhere")[0] == 404
    assert server.get("/v1/models", tcp=True)[0] == 401
    assert server.get("/v1/models", tcp=True, headers={"Authorization": "Bearer sesame"})[0] == 200
    for body in (b"{", b"[" * 9999, {"prompt": "a", "temperature": -1e300}, {"prompt": "a" * 999}):
        assert server.post(COMPLETE, body)[0] == 400
    for nonsense in (b"\xff\x00\r\n\r\n", b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"):
        with server.connect() as client:
            client.sendall(nonsense)
    assert server.health()["status"] == "ok"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_steps_and_recovery_allocate_nothing(spied, data, device):
    lines = spied(data / "tiny/qwen35-had2-tied.PQ2_0.gguf", engine_traffic, device)
    assert Counter(lines["allocation"]) == {}
    assert len(lines["ready"]) == 4  # with the second engine
    assert set(lines["driver"]) == ({("trivet-engine",)} if device == "gpu" else set())


def test_requests_allocate_nothing(spied, scripted):
    lines = spied(scripted(), front_traffic)
    assert Counter(lines["allocation"]) == {}
    assert (len(lines["ready"]), lines["driver"]) == (3, [])


def test_the_console_and_the_bridge_allocate_nothing(spied, scripted, spy, trivet, tmp_path):
    """An errand is a process of its own, which may allocate as any start does, and then ends."""

    def traffic(server):
        with Terminal(cable.host) as terminal:
            terminal.run("")
            terminal.type(bytes(range(128, 256)) + b"\x1b[A\x03")
            terminal.expect("trivet> ")
            for command in ("help", "status", "log", "config", "ask Hi", "nonsense"):
                terminal.run(command)
            terminal.confirm("restart")
        env = {**os.environ, "LD_PRELOAD": str(spy), "SPY_LOG": str(tmp_path / "bridge.log")}
        tcp = ["--listen", "127.0.0.1:0", "--key-file", tmp_path / "key"]
        with Bridge(trivet, cable.host, tmp_path, *tcp, env={**env, "SPY_EARLY": "1"}) as bridge:
            at_ready = (tmp_path / "bridge.log").read_text()
            cable.bad_one_in = 1000
            list(bridge.stream(CHAT, {"messages": MESSAGES, **models.play("long")}))
            cable.unplug()
            cable.plug_in()
            for socket in (server.socket, bridge.socket):
                for command in ("status", "report"):
                    assert subprocess.check_output([*trivet, "ctl", "--socket", socket, command])
            assert (tmp_path / "bridge.log").read_text() == at_ready != ""

    with Cable(tmp_path) as cable:
        flags = ["--serial", cable.board, "--system-root", tmp_path, "--max-tokens", 9]
        lines = spied(scripted(), traffic, more_flags=flags)
    assert Counter(lines["allocation"]) == {}
    assert ("trivet-front",) in lines["ready"]


def test_the_spy_sees_the_allocations_of_start_up(spied, scripted):
    lines = spied(scripted(), lambda server: None, SPY_EARLY="1")
    seen = {(process, caller) for process, caller, *_ in lines["allocation"]}
    assert {("trivet", "trivet"), ("trivet-front", "trivet"), ("trivet-engine", "trivet")} <= seen
    assert ("trivet", "libc.so.6") in seen
