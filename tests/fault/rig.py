"""A service on a machine of its own: a folder that stands in for /proc, /sys and /dev.

Nothing here can reach the real watchdog or reboot anything. The program touches only the watchdog
that it is given, and looks for the SysRq file only under --system-root.
"""

import os
import re
import signal
import struct
import subprocess
import uuid
from collections import namedtuple
from pathlib import Path

from tests.service.server import Server, wait_for

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests/data/tiny/qwen35-had2-tied.PQ2_0.gguf"

# What the log must say of each fault.
SIGNALS = {"kill": "died of signal 9", "abrt": "died of signal 6", "stop": "was silent for"}
GPU_FAULTS = {
    "lost": "the GPU was lost",
    "timeout": "missed its deadline",
    "serial": "did not write the job's serial number",
    "nan": "not finite",
    "hang": "was silent for",
}

Entry = namedtuple("Entry", "number time boot state failed_boots failed_boots_next kind text")
ENTRY = struct.Struct("<8xQqQBBB5xB215s")
RECORDER_BYTES = 4097 * ENTRY.size


def spoil_order(word, constant, least, most):
    """For the saboteur: the shader that holds this word, with the named constant in this range."""
    interface = (ROOT / "shaders/interface.h").read_text()
    products = interface[
        interface.index("define PRODUCT_CONSTANTS") :
    ]  # the feeds share some names
    number = re.search(rf"X\((\d+), {constant},", products)[1]
    return f"{word} {number} {least} {most}"


class Machine:
    def __init__(self, folder, trivet):
        self.folder, self.trivet = Path(folder), trivet
        self.state, self.watchdog = self.folder / "state", self.folder / "dev/watchdog"
        self.sysrq = self.folder / "proc/sysrq-trigger"
        self.servers = []
        self.boot()

    def put(self, name, text):
        """Whole or not at all, as the saboteur may be looking."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(str(text))
        draft.rename(path)

    def remove(self, name):
        (self.folder / name).unlink(missing_ok=True)

    def boot(self):
        """Cuts the power, and turns it on again."""
        for server in self.servers:
            server.process.kill()
            server.process.wait()
            for path in self.folder.glob("socket*"):  # which its dying children may still hold
                path.unlink()
        self.put("proc/sys/kernel/random/boot_id", uuid.uuid4())
        self.put("proc/sys/kernel/osrelease", "6.18.9-1\n")
        self.put(self.sysrq, "")
        self.put(self.watchdog, "")

    def command(self, words, device, sabotage=False, env=None):
        """A command line and its environment."""
        command = [*self.trivet, *words, "--device", device, "--state-dir", self.state]
        env = {**os.environ, **(env or {})}
        if device == "gpu":
            command = [ROOT / "tests/with-lavapipe", "--unchecked", *command]
        if device == "gpu" or sabotage:
            saboteur = Path(self.trivet[0]).with_name("saboteur.so")
            env |= {"LD_PRELOAD": str(saboteur), "SABOTAGE": str(self.folder)}
        return [str(word) for word in command], env

    def run(self, *words, device="gpu"):
        command, env = self.command(words, device)
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=280)

    def serve(self, model, *flags, device="cpu", sabotage=False, wait=True, env=None):
        words = ["serve", model, "--threads", 1, *flags, "--system-root", self.folder]
        command, env = self.command(words, device, sabotage, env)
        self.servers.append(Server(command, self.folder, env))
        return self.servers[-1].wait_until_ready() if wait else self.servers[-1]

    def inject(self, server, fault):
        if fault in SIGNALS:
            engine = wait_for(lambda: server.health()["engine_pid"])
            os.kill(engine, getattr(signal, f"SIG{fault.upper()}"))
        else:
            self.put("once", fault)

    def entries(self):
        """The recorder's, oldest first, read as docs/recovery.md describes them."""
        raw = (self.state / "recorder").read_bytes()
        assert raw.startswith(b"Trivet flight recorder, format 1\n")
        assert len(raw) == RECORDER_BYTES
        found = [Entry(*fields) for fields in ENTRY.iter_unpack(raw[ENTRY.size :]) if fields[0]]
        return sorted(it._replace(text=it.text.rstrip(b"\0").decode("ascii")) for it in found)

    def recorded(self):
        return "\n".join(entry.text for entry in self.entries())
