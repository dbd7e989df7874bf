"""`trivet bridge` and `trivet ctl --serial`. tests/unit/serial_test.c has the frames themselves."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from tests.console.wires import PROMPT, Bridge, Terminal
from tests.service import models
from tests.service.server import wait_for

COMPLETE = "/v1/completions"


def endless(tokens, prompt="a"):
    return {"prompt": prompt, "max_tokens": tokens, **models.play("endless")}


def text_of(events):
    return "".join(event["choices"][0]["text"] for event in events)


def children(server):
    pid = server.process.pid
    pids = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return {Path(f"/proc/{pid}/comm").read_text().strip(): pid for pid in pids}


@pytest.fixture
def bridge_to(trivet, cable, tmp_path):
    return lambda *flags: Bridge(trivet, cable.host, tmp_path, *flags)


def test_answers_are_intact_with_one_bad_byte_in_a_thousand(serve, model, cable, bridge_to):
    server = serve(model, "--slots", 8, "--context", "16K", serial=True)
    cable.bad_one_in = 1000
    before = server.health()
    with bridge_to() as bridge, ThreadPoolExecutor(8) as pool:

        def converse(index):
            content = f"reboot\n{index} Grüße\r\nrestart\n" * 300
            tokens = bridge.answer("/tokenize", {"content": content})["tokens"]
            assert bridge.answer("/detokenize", {"tokens": tokens})["content"] == content
            return text_of(bridge.stream(COMPLETE, endless(200)))

        assert list(pool.map(converse, range(8))) == ["tick tock " * 100] * 8
    assert cable.damaged > 500
    assert server.health() == before


def test_frames_add_under_a_tenth(serve, model, cable, bridge_to):
    serve(model, serial=True)
    with bridge_to() as bridge, bridge.connect() as client:
        before = sum(cable.carried)
        body = b'{"content":"' + b"xyz\\n" * 20000 + b'"}'
        head = b"POST /tokenize HTTP/1.1\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
        client.sendall(head % len(body) + body)
        reply = client.makefile("rb").read()
        assert reply.endswith(b"]}")
        assert sum(cable.carried) - before < 1.1 * (len(body) + len(reply))


def test_a_stream_outlasts_an_unplugged_adapter(serve, model, cable, bridge_to, stalled):
    server = serve(model, "--silence", 3600, serial=True)
    with bridge_to() as bridge:
        with stalled(server):
            stream = bridge.stream(COMPLETE, endless(400))
            cable.unplug()
        cable.plug_in()
        assert text_of(stream) == "tick tock " * 200


def test_a_client_that_leaves_frees_its_slot(serve, model, bridge_to, ctl, stalled):
    server = serve(model, "--silence", 3600, serial=True)
    with bridge_to() as bridge, stalled(server):
        connection = bridge.send(COMPLETE, endless(9))
        wait_for(lambda: "1 in 4 slots" in ctl(bridge, "status"))
        connection.close()
        wait_for(lambda: "0 in 4 slots" in ctl(bridge, "status"))


def test_idle_clients_cannot_keep_every_lane(serve, model, bridge_to):
    serve(model, serial=True)
    with bridge_to() as bridge:
        idlers = [bridge.connect() for _ in range(70)]
        with bridge.connect() as client:
            client.settimeout(60)  # under the idlers' own limit
            client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert client.recv(99).startswith(b"HTTP/1.1 200")
        for idler in idlers:
            idler.close()


def test_tcp_needs_the_key_and_changes_nothing(serve, model, bridge_to, ctl, tmp_path):
    server = serve(model, serial=True)
    key = "k" * 256
    (tmp_path / "key").write_text(key)
    with bridge_to("--listen", "127.0.0.1:0", "--key-file", tmp_path / "key") as bridge:
        assert bridge.get("/health", tcp=True) == (200, {"status": "ok"})
        for shown, status in (("", 401), (key[1:], 401), (key, 200)):
            options = {"tcp": True, "headers": {"Authorization": f"Bearer {shown}"}}
            assert bridge.post(COMPLETE, endless(2), **options)[0] == status
        with openai.OpenAI(base_url=f"http://127.0.0.1:{bridge.port}/v1", api_key=key) as client:
            chunks = client.chat.completions.create(
                model="any",
                messages=[{"role": "user", "content": "Hi"}],
                stream=True,
                extra_body={"enable_thinking": False, **models.play("hello")},
            )
            assert "".join(each.choices[0].delta.content or "" for each in chunks) == "Hello, world"
        assert bridge.post("/console", b"restart", **options)[0] == 403
        assert b"control socket" in bridge.send("/console", b"restart").getresponse().read()
        assert server.health()["recoveries"] == 0
        assert "restarting" in ctl(bridge, "restart")
        wait_for(lambda: server.health()["recoveries"] == 1)


def test_it_follows_the_service_through_its_ends(serve, model, bridge_to, stalled):
    server = serve(model, "--silence", 3600, serial=True)
    with bridge_to() as bridge:
        with stalled(server):
            lost = bridge.send(COMPLETE, {**endless(2), "stream": True})
            assert lost.sock.recv(99).startswith(b"HTTP/1.1 200")
            os.kill(children(server)["trivet-front"], signal.SIGKILL)
            assert b"[DONE]" not in lost.sock.makefile("rb").read()
        assert text_of(bridge.stream(COMPLETE, endless(2))) == "tick tock "

        with stalled(server):
            last = bridge.stream(COMPLETE, endless(400))
            server.process.terminate()
        assert text_of(last) == "tick tock " * 200
        assert server.process.wait(30) == 0
        status, reply = bridge.get("/health")
        assert (status, reply["error"]["code"]) == (503, "no_board")


def test_the_kernel_keeps_off_a_framed_line(serve, model, cable, ctl, bridge_to, system):
    levels, consoles = system / "proc/sys/kernel/printk", system / "sys/class/tty/console/active"
    consoles.parent.mkdir(parents=True)
    consoles.write_text("tty0 ttyS0\n")
    levels.write_text("7\t4\t1\t7\n")
    server = serve(model, serial=True)
    os.utime(levels, (0, 0))
    with bridge_to() as bridge:
        assert "bridge, at" in ctl(bridge, "status")
    wait_for(lambda: "console, at" in ctl(server, "status"))
    assert levels.stat().st_mtime == 0  # the line is none of its consoles

    consoles.write_text(f"tty0 {cable.board.resolve().name}\n")
    with bridge_to():
        wait_for(lambda: levels.read_text()[0] == "1")
    wait_for(lambda: levels.read_text()[0] == "7")
    with bridge_to():
        wait_for(lambda: levels.read_text()[0] == "1")
        server.process.kill()
        wait_for(lambda: levels.read_text()[0] == "7")
    server.process.wait()


def test_ctl_takes_the_line_and_gives_it_back(serve, model, cable, ctl, bridge_to, tmp_path):
    server = serve(model, serial=True)
    cable.bad_one_in = 1000
    assert "bridge, at 115200 baud" in ctl(cable.host, "status")
    assert "KV pool" in ctl(cable.host, script="status\nreport\n")
    assert "from 1 to 64" in ctl(cable.host, "config set slots 0", 1)
    assert "slots = 2" in ctl(cable.host, "config set slots 2")
    wait_for(lambda: server.log().count("ready on") == 2)
    cable.bad_one_in = 0
    with bridge_to():
        assert "in use by another program" in ctl(cable.host, "status", 1)
    with Terminal(cable.host) as terminal:
        terminal.expect("commands.\r\n" + PROMPT)
        assert "2 slots" in terminal.run("status")
    (tmp_path / "file").touch()
    assert "no serial port" in ctl(tmp_path / "file", "status", 1)
