"""Times a recovery against load + replay, and trivet's load against llama.cpp's, on random weights.

Run it from the repository's root: python3 -m tests.fault.timing. It needs only numpy.
"""

import argparse
import itertools
import json
import os
import random
import re
import shlex
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from image.models.gguf_file import Type
from tests.bench import random_model
from tests.bench.compare import unpacked
from tests.bench.contenders import CLASSES, Peer
from tests.service.server import Server, wait_for

COMPLETE = "/v1/completions"
ANSWER_ROOM = 2048  # tokens


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--trivet", type=shlex.split, default="build/trivet", help="the command that runs it")
    add("--peer", type=Path, help="peer-bundle's folder, or a tarball of it")
    add("--model", type=str.upper, choices=random_model.SHAPES, default="27B", help="its shape")
    add("--layers", type=int, help="cut the model to this many")
    add("--device", choices=["gpu", "cpu"], default="gpu", help="for both programs")
    add("--streams", type=int, default=8, help="live at the fault")
    add("--prompt", type=int, default=512, help="tokens in each")
    add("--repeats", type=int, default=3, help="of each load, and of SIGKILL")
    add("--folder", type=Path, default="/var/tmp", help="where the model lies meanwhile")
    add("--json", type=Path, help="write the results to this file too")
    return parser.parse_args()


def request(stream, prompt, answer):
    ids = random.Random(stream).choices(range(100, 200), k=prompt)
    return {"prompt": ids, "max_tokens": answer, "seed": stream, "ignore_eos": True}


def start(given, model, folder):
    """The server, and the seconds from its start to a first token."""
    flags = ["--device", given.device, "--state-dir", folder, "--slots", given.streams]
    flags += ["--context", given.streams * (given.prompt + ANSWER_ROOM)]
    began = time.monotonic()
    server = Server([*given.trivet, "serve", model, *flags], folder)
    wait_for(lambda: "ready on" in server.log() or server.process.poll() is not None, 400)
    assert server.process.poll() is None, server.log()
    server.answer(COMPLETE, request(0, 1, 1))
    return server, time.monotonic() - began


def time_replay(given, server):
    """Until every stream's prompt has been read, by an engine that has nothing else to do."""
    bodies = [request(stream, given.prompt, 1) for stream in range(given.streams)]
    began = time.monotonic()
    for connection in [server.send(COMPLETE, body) for body in bodies]:
        assert connection.getresponse().status == 200
    return time.monotonic() - began


def time_fault(given, server, number):
    """Seconds: from the signal to its detection, and from there to each stream's next token."""
    heard = [[] for _ in range(given.streams)]
    over = threading.Event()

    def listen(stream):
        for event in server.stream(COMPLETE, request(stream, given.prompt, ANSWER_ROOM - 1)):
            assert "error" not in event, event
            if event["choices"][0]["text"]:
                heard[stream].append(time.monotonic())
            if over.is_set():
                return

    with ThreadPoolExecutor(given.streams) as pool:
        listeners = [pool.submit(listen, stream) for stream in range(given.streams)]
        try:
            wait_for(lambda: all(heard))
            before = server.health()
            struck = time.monotonic()
            os.kill(before["engine_pid"], number)
            wait_for(lambda: server.health() != before)
            detected = time.monotonic()
            wait_for(lambda: server.health()["recoveries"] > before["recoveries"])
            back = time.monotonic()
            wait_for(lambda: all(times[-1] > back for times in heard))
        finally:
            over.set()
    for listener in listeners:
        listener.result()
    resumed = [
        max(itertools.pairwise(t for t in [struck, *times] if t >= struck), key=length)[1]
        for times in heard
    ]
    return {
        "signal": number.name,
        "detection": detected - struck,
        "load": float(re.findall(r"back after a load of (\S+) s", server.log())[-1]),
        "first stream": min(resumed) - detected,
        "last stream": max(resumed) - detected,
    }


def length(interval):
    return interval[1] - interval[0]


def time_trivet(given, model, folder):
    starts = []
    for _ in range(given.repeats):  # the first compiles the shaders
        server, seconds = start(given, model, folder)
        starts.append(seconds)
        server.stop()
    server, seconds = start(given, model, folder)
    try:
        replay = min(time_replay(given, server) for _ in range(2))
        signals = [signal.SIGKILL] * given.repeats + [signal.SIGSTOP]
        return {
            "device": server.health()["device"],
            "cold start": starts[0],
            "start": statistics.median([*starts[1:], seconds]),
            "replay": replay,
            "faults": [time_fault(given, server, number) for number in signals],
        }
    finally:
        server.stop()


def time_peer(given, model, bundle):
    """Seconds from its start to the report of one token, which leaves its exit out."""
    peer = Peer(bundle, CLASSES["all" if given.device == "gpu" else "cpu"])
    command = [peer.bin / "llama-bench", "-m", model, *peer.options]
    command += ["-p", 0, "-n", 1, "-r", 1, "--no-warmup", "-o", "jsonl"]
    options = {"env": peer.environment, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    times = []
    for _ in range(given.repeats + 1):  # the first compiles the shaders
        began = time.monotonic()
        with subprocess.Popen(list(map(str, command)), **options) as process:
            assert process.stdout.readline().startswith(b"{"), "llama.cpp gave no result"
            times.append(time.monotonic() - began)
    return statistics.median(times[1:])


def show(results):
    print(f"Seconds, random weights, file cached, on {results['device']}")
    print(
        "start to first token: {start:.2f}; with no shader cache {cold start:.2f}".format(**results)
    )
    print("replay of the prompts: {replay:.2f}".format(**results))
    for fault in results["faults"]:
        bound = fault["load"] + results["replay"] + 2
        line = "{signal}: detected in {detection:.2f}; load {load:.2f}; from detection to the next "
        line += "token {first stream:.2f} to {last stream:.2f}"
        verdict = "within" if fault["last stream"] <= bound else "PAST"
        print(f"{line.format(**fault)}, {verdict} load + replay + 2 = {bound:.2f}", flush=True)


def main():
    given = arguments()
    with tempfile.TemporaryDirectory(prefix="trivet-timing-", dir=given.folder) as scratch:
        folder, model = Path(scratch), Path(scratch, "model.gguf")
        random_model.write(model, given.model, Type.PQ2_0, rotated=True, layers=given.layers)
        results = time_trivet(given, model, folder)
        show(results)
        if given.peer:
            random_model.write(model, given.model, Type.Q2_0, rotated=False, layers=given.layers)
            seconds = time_peer(given, model, unpacked(given.peer, folder))
            results["llama.cpp start"] = seconds
            ratio = seconds / results["start"]
            print(f"llama.cpp, start to first token: {seconds:.2f}, which is {ratio:.2f}x trivet's")
    if given.json:
        given.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
