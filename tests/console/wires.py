"""Real ptys: a null-modem cable that can be made to fail, and what people plug into it."""

import contextlib
import os
import random
import re
import select
import threading
import time
import tty

from tests.service.server import Server

PROMPT = "trivet> "


class Cable:
    """Joins two ptys, which the links `board` and `host` name as /dev/serial/by-id would."""

    def __init__(self, folder, seed=1):
        self.board, self.host = folder / "board-tty", folder / "host-tty"
        self.bad_one_in = 0  # bytes are dropped, or have a bit flipped
        self.damaged = 0
        self.carried = [0, 0]  # bytes from the board, and from the host
        self.random = random.Random(seed)
        self.plug_in()

    def plug_in(self):
        self.ptys = [os.openpty(), os.openpty()]
        for link, (master, slave) in zip((self.board, self.host), self.ptys, strict=True):
            tty.setraw(slave)
            os.set_blocking(master, False)
            link.symlink_to(os.ttyname(slave))
        self.plugged = True
        self.thread = threading.Thread(target=self.carry)
        self.thread.start()

    def unplug(self):
        """Both ports hang up and vanish, as a USB adapter's does."""
        self.plugged = False
        self.thread.join()
        self.board.unlink()
        self.host.unlink()
        for master, slave in self.ptys:
            os.close(master)
            os.close(slave)

    def damage(self, data):
        kept = bytearray()
        for byte in data:
            if self.random.randrange(self.bad_one_in):
                kept.append(byte)
                continue
            self.damaged += 1
            if self.random.randrange(2):
                kept.append(byte ^ 1 << self.random.randrange(8))
        return kept

    def carry(self):
        ends = [master for master, _ in self.ptys]
        waiting = [b"", b""]  # by the end that it came from
        while self.plugged:
            readers = [end for side, end in enumerate(ends) if not waiting[side]]
            writers = [end for side, end in enumerate(ends) if waiting[1 - side]]
            readable, _, _ = select.select(readers, writers, [], 0.02)
            for side, end in enumerate(ends):
                if end in readable:
                    data = os.read(end, 4096)
                    self.carried[side] += len(data)
                    waiting[side] = self.damage(data) if self.bad_one_in else data
                with contextlib.suppress(BlockingIOError):
                    waiting[side] = waiting[side][os.write(ends[1 - side], waiting[side]) :]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.plugged:
            self.unplug()


class Terminal:
    """A person at a port, given by its path or its descriptor."""

    def __init__(self, port):
        self.port = port if isinstance(port, int) else os.open(port, os.O_RDWR | os.O_NOCTTY)
        os.set_blocking(self.port, False)
        self.unread = b""

    def exchange(self, keys=b""):
        """Reads the screen even while typing, and returns the keys that are left."""
        readable, writable, _ = select.select([self.port], [self.port] if keys else [], [], 0.1)
        if readable:
            self.unread += os.read(self.port, 1 << 16)
        return keys[os.write(self.port, keys) :] if writable else keys

    def type(self, keys):
        keys = keys.encode() if isinstance(keys, str) else keys
        while keys:
            keys = self.exchange(keys)

    def expect(self, pattern, seconds=60):
        """Returns the screen's text up to the end of the pattern's first match."""
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern.encode(), self.unread)):
            assert time.monotonic() < deadline, self.unread[-2000:]
            self.exchange()
        text, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return text.decode(errors="replace")

    def run(self, command, end="\r"):
        """Returns what lies between the command's echo and the next prompt."""
        self.type(command + end)
        self.expect(re.escape(command[-20:]) + "\r\n")
        return self.expect(PROMPT).removesuffix(PROMPT)

    def confirm(self, command):
        self.type(command + "\r")
        return self.run(re.search(r"type (\d+) and", self.expect("confirm> "))[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.port)


class Bridge(Server):
    """A running `trivet bridge`, which is a Server to its clients."""

    def __init__(self, trivet, port, folder, *flags, env=None):
        (folder / "bridge").mkdir(exist_ok=True)
        super().__init__([*trivet, "bridge", port, *flags], folder / "bridge", env)

    def __enter__(self):
        try:
            return self.wait_until_ready()
        except BaseException:
            self.process.kill()
            raise

    def __exit__(self, *_):
        assert self.process.poll() is not None or self.stop() == 0
