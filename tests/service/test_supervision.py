"""Watch: the sockets, and the lives of the front and the engine."""

import contextlib
import os
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from tests.service import models
from tests.service.server import Server, wait_for

HELLO = {"prompt": "a", **models.play("hello")}
ENDLESS = {"prompt": "a", **models.play("endless")}


def says_hello(server):
    return server.answer("/v1/completions", HELLO)["choices"][0]["text"] == "Hello, world"


def facts(pid):
    """A process's name, state and parent, or None once it has gone."""
    with contextlib.suppress(OSError):
        found = re.match(r"\d+ \((.*)\) (\S) (\d+)", Path(f"/proc/{pid}/stat").read_text())
        return found[1], found[2], int(found[3])
    return None


def children(server):
    everyone = {int(path.name): facts(path.name) for path in Path("/proc").glob("[0-9]*")}
    named = {it[0]: pid for pid, it in everyone.items() if it and it[2] == server.process.pid}
    return {name: named[name] for name in ("trivet-front", "trivet-engine") if name in named}


def has_ended(pid):
    return not (it := facts(pid)) or it[1] == "Z"


def kill_engine(server):
    os.kill(children(server)["trivet-engine"], signal.SIGKILL)


def kill_front(server):
    front = children(server)["trivet-front"]
    os.kill(front, signal.SIGKILL)
    wait_for(lambda: has_ended(front))


@pytest.fixture
def model(scripted):
    return scripted()


@pytest.fixture
def refusal(trivet):
    """The one line of a service that does not start."""

    def run(*arguments):
        command = [*trivet, "serve", "--device", "cpu", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1, result.stderr
        (line,) = result.stderr.splitlines()
        return line

    return run


def test_it_prints_the_plan_and_guards_the_socket(serve, model):
    server = serve(model, "--context", 300, "--slots", 3)
    assert re.search(r"KV pool .* 300 tokens.*3 slots.*total.*ready on", server.log(), re.DOTALL)
    assert stat.S_IMODE(server.socket.stat().st_mode) == 0o600
    assert server.health()["engine_pid"] == children(server)["trivet-engine"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_all_three_in_mid_answer(serve, model, number):
    server = serve(model, "--drain", 0)
    pids = children(server).values()
    stream = server.stream("/v1/completions", ENDLESS)
    next(stream)
    for pid in pids:  # as from a terminal, or systemd
        os.kill(pid, number)
    server.process.send_signal(number)
    assert server.process.wait(30) == 0
    assert [facts(pid) for pid in pids] == [None, None]
    assert not server.socket.exists()
    assert "lost" not in server.log()


@pytest.mark.unsanitized  # it waits for the grace to pass
def test_a_stuck_engine_does_not_hold_up_the_end(serve, model, stalled):
    server = serve(model)
    with stalled(server) as engine:
        assert server.stop() == 0
        assert facts(engine) is None


def test_a_killed_watch_leaves_no_orphan_and_its_socket_is_reused(serve, model, trivet):
    first = serve(model)
    pids = children(first).values()
    os.kill(first.health()["engine_pid"], signal.SIGSTOP)  # so it cannot end of its own accord
    first.process.kill()
    first.process.wait()
    wait_for(lambda: all(map(has_ended, pids)), 30)
    assert first.socket.is_socket()

    second = Server([*trivet, "serve", model, "--device", "cpu"], first.socket.parent)
    try:
        assert says_hello(second.wait_until_ready())
    finally:
        assert second.stop() == 0


def test_a_live_socket_or_another_file_is_left_alone(serve, model, refusal, tmp_path):
    server = serve(model)
    assert "is in use" in refusal(model, "--socket", server.socket)
    assert says_hello(server)

    precious, link = tmp_path / "precious", tmp_path / "link"
    precious.write_text("mine")
    link.symlink_to(precious)
    for path in (precious, link):
        assert "is no socket" in refusal(model, "--socket", path)
        assert path.read_text() == "mine"

    server.socket.unlink()
    server.socket.write_text("a successor's")
    assert server.stop() == 0
    assert server.socket.exists()


def test_what_cannot_start_says_why_once_and_leaves_nothing(model, refusal, tmp_path):
    address = ["--socket", tmp_path / "socket"]
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(model.read_bytes()[:-100])
    assert "cut.gguf" in refusal(cut, *address)
    assert "missing.gguf" in refusal(tmp_path / "missing.gguf", *address)
    assert "bc250" in refusal(model, *address, "--board", "bc251")
    assert "shorter --socket" in refusal(model, "--socket", tmp_path / ("x" * 108))
    assert list(tmp_path.iterdir()) == [cut]


def test_tcp_needs_a_sound_key_and_a_free_port(serve, model, refusal, tmp_path):
    key = tmp_path / "key"
    flags = [model, "--socket", tmp_path / "socket", "--key-file", key, "--listen"]
    assert "cannot open" in refusal(*flags, "127.0.0.1:0")
    for text in ["", " \r\n", "two words", "one\ntwo", "k" * 257]:
        key.write_text(text)
        assert "must hold one key" in refusal(*flags, "127.0.0.1:0")

    key.write_text("sesame\r\n", "utf-8-sig")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal(*flags, f"127.0.0.1:{taken.getsockname()[1]}")
    server = serve(model, "--key-file", key, "--listen", "127.0.0.1:0")
    assert server.get("/v1/models", tcp=True, headers={"Authorization": "Bearer sesame"})[0] == 200


def test_a_new_front_takes_over_the_loaded_engine(serve, model):
    server = serve(model, "--slots", 1)
    before = children(server)
    stream = server.stream("/v1/completions", ENDLESS)
    next(stream)
    kill_front(server)
    assert says_hello(server)  # in the one slot, which the dead front's request had
    assert server.health()["engine_pid"] == before["trivet-engine"]
    assert server.health()["recoveries"] == 0


def test_a_log_that_nobody_reads_does_not_stop_watch(model, trivet, tmp_path):
    os.mkfifo(tmp_path / "log")
    pipe = os.open(tmp_path / "log", os.O_RDWR | os.O_NONBLOCK)
    server = Server([*trivet, "serve", model, "--device", "cpu"], tmp_path)
    try:
        wait_for(lambda: "trivet-engine" in children(server))
        assert says_hello(server)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(pipe, b"\n")
        kill_front(server)
        assert says_hello(server)
    finally:
        os.close(pipe)
        assert server.stop() == 0


def test_an_engine_that_keeps_dying_is_restarted_ever_more_slowly(serve, model):
    server = serve(model)
    for count in range(1, 4):
        kill_engine(server)
        wait_for(lambda count=count: server.health()["recoveries"] == count)
    assert says_hello(server)
    assert re.findall(r"signal 9; next start in (\S+) s", server.log()) == ["0.0", "0.1", "0.2"]


def test_a_changed_model_file_is_not_served_and_the_old_one_is_again(serve, model, scripted):
    server = serve(model)
    aside = model.rename(model.with_suffix(".old"))
    scripted().rename(model)
    kill_engine(server)
    wait_for(lambda: server.health()["status"] == "failed")
    assert server.get("/health")[0] == 503
    assert "has changed since the service started" in server.log()
    aside.rename(model)
    wait_for(lambda: server.health()["status"] == "ok")
    assert says_hello(server)
