"""The text console on --serial."""

import random
import re
import shutil

from tests.console.wires import PROMPT, Terminal
from tests.service.server import wait_for

GREETING = "lists the commands.\r\n" + PROMPT


def test_a_person_can_use_it(serve, model, cable, stalled):
    server = serve(model, "--silence", 3600, serial=True)
    with Terminal(cable.host) as terminal:
        terminal.expect(GREETING)
        outputs = {terminal.run("status", end) for end in ("\r", "\n", "\r\n", "\r")}
        assert len(outputs) == 1
        assert "health      ok\r\n" in outputs.pop()
        terminal.type("faultz\x7fs\r")
        terminal.expect("no fault is on record\r\n" + PROMPT)
        terminal.type("mem\rconfig\r")  # ahead of the output
        terminal.expect(f"KV pool(.|\n)*slots(.|\n)*{PROMPT}")
        for command in ("help", "report", "x" * 60):
            lines = terminal.run(command).split("\r\n")
            assert all(len(line) <= 80 and line.isprintable() for line in lines)
        terminal.type("ask " + "x" * 1000 + "\r")
        terminal.expect("at most 1000 bytes\r\n" + PROMPT)

        with stalled(server):
            terminal.type("ask Hi\r")
            wait_for(lambda: b"1 in 4" in server.send("/console", b"status").getresponse().read())
            terminal.type("\x03")
            terminal.expect(PROMPT)
            assert "0 in 4 slots" in terminal.run("status")

        cable.unplug()
    cable.plug_in()
    with Terminal(cable.host) as terminal:
        terminal.expect(GREETING)
        assert "Starting again" in terminal.confirm("config set slots 2")
        terminal.expect(GREETING)
        wait_for(lambda: "2 slots" in terminal.run("status"))


def test_noise_changes_nothing(serve, model, cable, system):
    server = serve(model, "--reboot", "on", "--max-tokens", 1, serial=True)
    before = server.health()
    chance = random.Random(6)
    words = [
        b"reboot\r",
        b"restart\n",
        b"config set slots 1\r",
        b"bench\r",
        b"y\r",
        b"yes\r",
        b"\r",
    ]
    noise = b"".join(
        chance.choice(words) if chance.randrange(2) else chance.randbytes(chance.randrange(40))
        for _ in range(3000)
    )
    with Terminal(cable.host) as terminal:
        terminal.expect(GREETING)
        for start in range(0, len(noise), 1000):  # no faster than it reads, so that none is lost
            terminal.type(noise[start : start + 1000] + b"\x03marker%d\r" % start)
            assert "To confirm" in terminal.expect(f"called 'marker{start}'")

        # Nor does an echo of its own question.
        terminal.type("reboot\r")
        terminal.type(re.search("This changes.*", terminal.expect("confirm> "), re.DOTALL)[0])
        terminal.expect("Nothing was changed")
        terminal.type(noise + b"\x03\r")
        terminal.type("status\r")
        terminal.expect("health      ok")
        assert server.health() == before
        assert (system / "proc/sysrq-trigger").read_text() == ""

        terminal.type("reboot\r")
        terminal.type(re.search(r"type (\d+)", terminal.expect("confirm> "))[1] + "\r")
        terminal.expect("rebooting")
    wait_for(lambda: (system / "proc/sysrq-trigger").read_text() == "b")


def test_it_names_the_cause_until_the_model_has_come(serve, model, cable, tmp_path):
    path = tmp_path / "model.gguf"
    cable.unplug()
    server = serve(path, serial=True, wait=False)
    wait_for(lambda: "board-tty is missing" in server.log())
    cable.plug_in()
    with Terminal(cable.host) as terminal:
        terminal.expect(GREETING)
        assert re.search(r"failed.*No\s+such\s+file", terminal.run("status"), re.DOTALL)
        path.write_bytes(model.read_bytes()[:100000])
        terminal.confirm("restart")
        terminal.expect(GREETING)
        assert re.search(r"failed.*ends\s+before", terminal.run("status"), re.DOTALL)
        shutil.copy(model, path)
        terminal.confirm("restart")
        terminal.expect(GREETING)
        wait_for(lambda: "health      ok" in terminal.run("status"))
