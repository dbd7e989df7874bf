"""Each command, through `trivet ctl`."""

import os
import re
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest

from tests.console.wires import PROMPT, Terminal
from tests.service.server import wait_for
from tests.service.test_supervision import children

CHANGING = ["restart", "reboot", "bench", "tune", "selftest", "config set slots 1"]
CHANGING += ["config rollback", "model switch other"]


def wait_for_status(ctl, server, pattern):
    """Outside a restart, which may drop a connection."""

    def status():
        try:
            return server.send("/console", b"status").getresponse().read().decode()
        except OSError:
            return ""

    wait_for(lambda: re.search(pattern, status(), re.DOTALL))
    return ctl(server, "status")


def test_the_commands_that_read(serve, model, ctl, system, tmp_path):
    (tmp_path / "key").write_text("open-sesame")
    (system / "proc/cmdline").write_text("quiet password=hunter2 amdgpu.gpu_recovery=0\n")
    (system / "proc/meminfo").write_text("MemTotal: 123 kB\nCached: 1 kB\n")
    flags = ["--listen", "127.0.0.1:0", "--key-file", tmp_path / "key", "--max-tokens", 40]
    server = serve(model, *flags, "--gpu-without", "matrix,dot", "--context", 512)
    (tmp_path / "state/a.profile").write_text("found = here\n")

    listed = {line.split()[0] for line in ctl(server, "help").splitlines()}
    assert listed >= {*(command.split()[0] for command in CHANGING), "ask", "log", "report"}
    assert f"process {server.health()['engine_pid']}" in ctl(server, "STATUS")
    assert ctl(server, "log 1").count("ready on") == 1
    assert "no fault" in ctl(server, "faults")
    assert re.search(r"MemTotal: 123.*VmRSS.*KV pool.*512 tokens", ctl(server, "mem"), re.DOTALL)
    assert re.search(r"gpu-without +dot,matrix\n", ctl(server, "config"))
    assert re.search(r"\* scripted.gguf .* llama", ctl(server, "model list"))
    assert "error: only an AMD GPU" in ctl(server, "sensors", 1)
    answer = ctl(server, "ask my-private-question")
    assert answer.strip()
    assert answer.replace("\n", "").isprintable()

    report = ctl(server, "report")
    for wanted in ("Trivet 0.", "amdgpu.gpu_recovery=0", "KV pool", "found = here", "ready on"):
        assert wanted in report
    for secret in ("open-sesame", "hunter2", "my-private-question"):
        assert secret not in report

    assert "no command is called 'rm'" in ctl(server, "rm", 2)
    assert "cannot be followed by 'now'" in ctl(server, "restart now", 2)
    assert "at most 1000 bytes" in ctl(server, "ask " + "x" * 999, 2)
    assert ctl(server, script="\ufeffstatus\r\n\r\nfaults").endswith("no fault is on record\n")
    assert "health" not in ctl(server, status=1, script="log; reboot\nstatus\n")


def test_only_the_control_socket_changes_things(serve, model, ctl, tmp_path):
    (tmp_path / "key").write_text("sesame")
    server = serve(model, "--listen", "127.0.0.1:0", "--key-file", tmp_path / "key")
    before = server.health()
    assert (tmp_path / f"{server.socket}.ctl").stat().st_mode & 0o777 == 0o600
    ordinary = SimpleNamespace(socket=tmp_path / "ordinary")
    ordinary.socket.symlink_to(server.socket)
    assert "health      ok" in ctl(ordinary, "status")
    for command in CHANGING:
        assert "needs the control socket" in ctl(ordinary, command, 1)
    for headers, status in (({}, 401), ({"Authorization": "Bearer sesame"}, 403)):
        assert server.post("/console", b"restart", tcp=True, headers=headers)[0] == status
    assert server.health() == before


def test_the_console_answers_while_the_engine_hangs(serve, model, ctl, stalled):
    server = serve(model, "--silence", 3600)
    with stalled(server) as engine:
        for command in ("status", "log", "faults", "mem", "config", "report"):
            assert ctl(server, command)
    assert "restarting" in ctl(server, "restart")
    wait_for(lambda: server.health()["status"] == "ok")
    assert server.health()["engine_pid"] != engine


def test_bench_borrows_the_device(serve, model, ctl):
    server = serve(model)
    assert re.search(r"decode +128 +8 +0 +\d", ctl(server, "bench"))
    assert "only a GPU can be tuned" in ctl(server, "tune", 1)
    server.answer("/v1/completions", {"prompt": "a", "max_tokens": 1})


def test_reboot_needs_the_owners_leave(serve, model, ctl, system):
    server = serve(model)
    assert "--reboot on" in ctl(server, "reboot", 1)
    assert server.stop() == 0
    assert (system / "proc/sysrq-trigger").read_text() == ""
    assert "rebooting" in ctl(serve(model, "--reboot", "on"), "reboot")
    wait_for(lambda: (system / "proc/sysrq-trigger").read_text() == "b")


def test_changes_last_and_can_be_rolled_back(serve, model, ctl, tmp_path):
    server = serve(model, "--context", 512, env={**os.environ, "VK_DRIVER_FILES": "/dev/null"})
    for command, words in [
        ("set slots 99", "from 1 to 64"),
        ("set slots", "give slots a value"),
        ("set colour red", "no setting is called 'colour'"),
        ("set key-file /etc/passwd", "only at the service's start"),
        ("set board toaster", "toaster"),
        ("set model nothing", "No such file"),
        ("rollback", "nothing has been changed"),
    ]:
        assert words in " ".join(ctl(server, f"config {command}", 1).split())
    ctl(server, "config set Slots = 2")
    wait_for_status(ctl, server, "health +ok.* 2 slots")
    assert "wins at its next start" in ctl(server, "config set context 256").replace("\n", " ")
    wait_for_status(ctl, server, "health +ok.*256 tokens")
    ctl(server, "config set slots 3")
    wait_for_status(ctl, server, "health +ok.* 3 slots")
    assert re.search(r"\+ slots +3\n", ctl(server, "config show"))

    ctl(server, "config set device gpu")  # of which it finds none
    status = wait_for_status(ctl, server, "health +ok.*went back.*256 tokens")
    assert "3 slots" in status
    assert server.stop() == 0
    assert (tmp_path / "state/changes").read_text() == "slots=2\ncontext=256\nslots=3\n"

    server = serve(model, "--context", 512)
    assert "slots is 3, as set from the console" in server.log()
    wait_for_status(ctl, server, "512 tokens.* 3 slots")
    for slots in (2, 4):
        ctl(server, "config rollback")
        wait_for_status(ctl, server, f"health +ok.* {slots} slots")


def test_a_bad_store_of_changes_is_only_a_warning(serve, model, ctl, tmp_path):
    (tmp_path / "state").mkdir()
    store = tmp_path / "state/changes"
    store.write_bytes(b"\xef\xbb\xbfslots=2\r\n\r\nlisten=0.0.0.0:1\r\nthreads\r\n\x07=1\r\n")
    server = serve(model)
    assert "warning: left out" in server.log()
    assert "2 slots" in ctl(server, "status")
    store.unlink()
    (store / "in-the-way").mkdir(parents=True)
    ctl(server, "config set slots 1")
    wait_for(lambda: "changes last only until" in server.log())
    wait_for_status(ctl, server, "health +ok.* 1 slots")


def test_a_service_without_a_model_can_be_given_one(serve, model, ctl, data, tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    shutil.copy(model, folder / "whole.gguf")
    shutil.copy(data / "tiny/qwen3-yarn-tied.Q2_0.gguf", folder / "tiny one.gguf")
    (folder / "half.gguf").write_bytes(model.read_bytes()[:100000])
    (folder / "._whole.gguf").touch()
    server = serve(None, "--model-dir", folder, "--context", 256, wait=False)
    assert "no model was named" in wait_for_status(ctl, server, "failed")
    assert server.get("/health")[0] == 503
    status, reply = server.post("/v1/completions", {"prompt": "a"})
    assert (status, reply["error"]["code"]) == (503, "no_model")
    for command in ("ask Hi", "bench"):
        assert "there is no model" in ctl(server, command, 1)
    listing = ctl(server, "model list")
    assert re.search(r"half.gguf +cannot be served.*tiny one.gguf.*whole.gguf", listing, re.DOTALL)
    assert "._" not in listing
    assert re.search(r"ends\s+before", ctl(server, "model switch half", 1))

    for name, served in (("whole", "scripted"), ("tiny one.gguf", "qwen3|tiny")):
        ctl(server, f"model switch {name}")
        wait_for_status(ctl, server, f"health +ok.*model +({served})")
        server.answer("/v1/completions", {"prompt": "a", "max_tokens": 1})
    ctl(server, "config rollback")
    wait_for_status(ctl, server, "health +ok.*model +scripted")


@pytest.mark.parametrize("victim", ["trivet-engine", "trivet-front"])
def test_restart_takes_up_a_replaced_model(serve, model, ctl, data, tmp_path, victim):
    path = shutil.copy(model, tmp_path / "served.gguf")
    server = serve(path, "--context", 256)
    path.unlink()
    os.kill(children(server)[victim], signal.SIGKILL)
    wait_for_status(ctl, server, "health +failed.*cannot open")
    ctl(server, "restart")
    wait_for_status(ctl, server, "health +failed.*none: cannot open")
    shutil.copy(data / "tiny/qwen3-yarn-tied.Q2_0.gguf", path)
    ctl(server, "restart")
    wait_for_status(ctl, server, "health +ok")
    before = server.get("/v1/models")[1]["data"][0]["id"]
    shutil.copy(model, tmp_path / "next").rename(path)
    ctl(server, "restart")
    wait_for_status(ctl, server, "health +ok.*model +scripted")
    assert before != "scripted"
    server.answer("/v1/completions", {"prompt": "a", "max_tokens": 1})


def test_ctl_is_a_console_on_a_terminal(serve, model, trivet):
    server = serve(model)
    master, slave = os.openpty()
    command = [*trivet, "ctl", "--socket", server.socket]
    process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave)
    with Terminal(master) as terminal:
        terminal.expect(PROMPT)
        assert "no command is called" in terminal.run("stat")
        terminal.type("\x1b[Aus\r")
        terminal.expect("health      ok(.|\n)*" + PROMPT)
        terminal.type("\x04")
        assert process.wait(30) == 0
    os.close(slave)
