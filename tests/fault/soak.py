"""Injects engine and GPU faults at random moments under eight streams, and checks every answer."""

import argparse
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fault.rig import GPU_FAULTS, SIGNALS, TINY, Machine
from tests.service.server import wait_for

STREAMS = 8


def requests(dice, tokens):
    return [
        {
            "prompt": "".join(dice.choices("abcdefgh ", k=dice.randint(1, tokens))),
            "max_tokens": dice.randint(tokens // 2, tokens),
            "temperature": dice.choice([0, 0.8, 1.2]),
            "presence_penalty": dice.choice([0, 1.5]),
            "seed": dice.getrandbits(32),
            "ignore_eos": True,
            "stream_options": {"include_usage": True},
        }
        for _ in range(STREAMS)
    ]


class Soak:
    def __init__(self, machine, device, seed, *, tokens, silence):
        self.machine, self.dice = machine, random.Random(seed)
        flags = ["--slots", STREAMS, "--context", STREAMS * 256, "--silence", silence]
        self.server = machine.serve(TINY, *flags, device=device)
        self.requests = requests(self.dice, tokens)
        self.over = threading.Event()
        self.heard_at = self.longest_lie = 0
        self.injected = Counter()
        self.unfaulted = [self.ask(request) for request in self.requests]

    def ask(self, request):
        text = ""
        for event in self.server.stream("/v1/completions", request):
            assert "error" not in event, event
            if piece := "".join(choice["text"] for choice in event["choices"]):
                self.heard_at = time.monotonic()
                text += piece
        return text, event["usage"]

    def keep_asking(self, stream):
        """Returns the number of answers."""
        count = 0
        while not (count and self.over.is_set()):
            assert self.ask(self.requests[stream]) == self.unfaulted[stream]
            count += 1
        return count

    def watch_health(self):
        """Finds the longest time for which /health was 200 while no stream got a token."""
        well_since = time.monotonic()
        while not self.over.wait(0.05):
            now = time.monotonic()
            if self.server.get("/health")[0] != 200:
                well_since = time.monotonic()
            self.longest_lie = max(self.longest_lie, now - max(well_since, self.heard_at))

    def inject(self, fault):
        """Returns once a new engine serves. A "wrong" one is that whose answer is off."""
        before, logged = self.server.health()["recoveries"], len(self.server.log())

        def log_says(words):
            return wait_for(lambda: re.search(words, self.server.log()[logged:]))

        if fault == "wrong":
            self.machine.put("undead", self.server.health()["engine_pid"])
            self.machine.inject(self.server, "kill")
            wait_for(lambda: self.server.get("/health")[0] == 503)
            self.machine.put("always", "wrong")
            self.machine.remove("undead")
            log_says("no longer computes what it did")
            self.machine.remove("always")
        else:
            self.machine.inject(self.server, fault)
            # On a busy machine a process can take longer to die than the deadline allows.
            cause = GPU_FAULTS.get(fault) or f"({SIGNALS[fault]}|was silent)"
            log_says(f"lost the engine: .*{cause}")
        wait_for(lambda: self.server.health()["recoveries"] > before)
        assert self.server.health()["status"] in {"ok", "recovering"}
        self.injected[fault] += 1

    def run(self, faults, report=lambda count: None):
        """Returns the number of answers, all of them right."""
        with ThreadPoolExecutor(STREAMS + 1) as pool:
            streams = [pool.submit(self.keep_asking, stream) for stream in range(STREAMS)]
            jobs = [*streams, pool.submit(self.watch_health)]
            try:
                hasty = False
                for count, fault in enumerate(faults):
                    # Now and then a fault strikes the replay of the last; more in a row than two
                    # would rightly condemn a request.
                    hasty = not hasty and self.dice.random() < 0.2
                    if not hasty:
                        now = time.monotonic()
                        wait_for(lambda now=now: self.heard_at > now or any(map(ended, jobs)))
                    if any(map(ended, jobs)):
                        break
                    time.sleep(self.dice.uniform(0, 0.1))
                    self.inject(fault)
                    report(count + 1)
            finally:
                self.over.set()
        jobs[-1].result()
        return sum(stream.result() for stream in streams)


def ended(job):
    return job.done()


def kinds(device):
    return [*SIGNALS, *([*GPU_FAULTS, "wrong"] if device == "gpu" else [])]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--trivet", type=Path, default="build/trivet", help="beside saboteur.so")
    parser.add_argument("--count", type=int, default=1000, help="of faults")
    parser.add_argument("--seed", type=int, default=1, help="for the requests and the faults")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu", help="gpu is lavapipe")
    parser.add_argument("--silence", type=int, default=1, help="the service's deadline, in seconds")
    given = parser.parse_args()

    def report(count):
        if count % 50 == 0:
            print(f"{count} faults", file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="trivet-faults-") as folder:
        machine = Machine(folder, [str(given.trivet.resolve())])
        try:
            soak = Soak(machine, given.device, given.seed, tokens=60, silence=given.silence)
            answers = soak.run(soak.dice.choices(kinds(given.device), k=given.count), report)
        except BaseException:
            print(*machine.servers[-1].log().splitlines()[-20:], sep="\n", file=sys.stderr)
            raise
        finally:
            machine.boot()
    print(f"{soak.injected.total()} faults: {dict(sorted(soak.injected.items()))}")
    print(f"{answers} answers, each the same as without faults; none lost")
    print(f"/health was 200 with no token coming for at most {soak.longest_lie:.2f} s")
    if soak.longest_lie > given.silence + 2:  # as 10 s are to the default of 8
        sys.exit("that is past the deadline")


if __name__ == "__main__":
    main()
