"""How trivet and llama.cpp are each asked for the same cells."""

import json
import os
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

REPEATS, WARM_UP_TOKENS = 3, 4


class Cell(NamedTuple):
    work: str  # "prefill" or "decode"
    tokens: int
    streams: int
    depth: int


@dataclass
class Request:
    prefill: list[int]
    batch: list[int]
    depth: list[int]
    tokens: int
    quick: bool = False  # for a curve, which has many cells

    def cells(self) -> list[Cell]:
        works = [("prefill", tokens, 1) for tokens in self.prefill]
        works += [("decode", self.tokens, streams) for streams in self.batch]
        return [Cell(*work, depth) for depth in self.depth for work in works]


@dataclass
class Measured:
    device: str
    rates: dict[Cell, float]


class DeviceClass(NamedTuple):
    gpu: bool
    trivet_without: str  # for --gpu-without
    peer_without: list[str]  # for GGML_VK_DISABLE_*


CLASSES = {
    "rdna1": DeviceClass(True, "dot,matrix", ["COOPMAT2", "COOPMAT", "INTEGER_DOT_PRODUCT"]),
    "rdna3.5": DeviceClass(True, "", ["COOPMAT2"]),
    "all": DeviceClass(True, "", []),
    "cpu": DeviceClass(False, "", []),
}


def output_of(command: Sequence[object], environment: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last_words = "\n".join(done.stderr.splitlines()[-10:])
        sys.exit(f"{last_words}\nexit status {done.returncode} from {shlex.join(words)}")
    return done.stdout


def listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers)) or "0"


def measure_trivet(trivet: list[str], model: Path, kind: DeviceClass, request: Request) -> Measured:
    command = [*trivet, "bench", model, "--json", "--device", "gpu" if kind.gpu else "cpu"]
    if kind.trivet_without:
        command += ["--gpu-without", kind.trivet_without]
    command += ["--prefill", listed(request.prefill), "--batch", listed(request.batch)]
    command += ["--depth", listed(request.depth), "--tokens", str(request.tokens)]
    if request.quick:
        command += ["--repeats", "1"]
    report = json.loads(output_of(command))
    rates = {
        Cell(*(cell[field] for field in Cell._fields)): cell["tokens_per_second"]
        for cell in report["cells"]
    }
    return Measured(report["device"], rates)


class Peer:
    """llama.cpp from a bundle, with one class's features."""

    def __init__(self, bundle: Path, kind: DeviceClass) -> None:
        self.bin = bundle / "bin"
        self.environment = dict(os.environ)
        self.environment |= {f"GGML_VK_DISABLE_{feature}": "1" for feature in kind.peer_without}
        cores = len(os.sched_getaffinity(0))
        self.options: list[object] = ["-fa", "on"]
        if kind.gpu:
            self.device = self.gpu_name()
            self.options += ["-dev", "Vulkan0", "-ngl", 99, "-t", min(cores, 8)]
        else:
            self.device = f"{cores} CPU threads"
            self.options += ["-dev", "none", "-ngl", 0, "-t", cores]

    def gpu_name(self) -> str:
        """With no usable GPU the peer would run on the CPU, and still report "Vulkan"."""
        devices = output_of([self.bin / "llama-bench", "--list-devices"], self.environment)
        found = re.search(r"Vulkan0: (.*) \(\d+ MiB", devices)
        if not found:
            sys.exit("llama.cpp finds no GPU: install its Vulkan driver, or choose --classes cpu")
        return found[1]

    def run(self, program: str, model: Path, *arguments: object) -> str:
        command = [self.bin / program, "-m", model, *self.options, *arguments]
        return output_of(command, self.environment)

    def one_stream(self, model: Path, request: Request) -> dict[Cell, float]:
        tokens = request.tokens if 1 in request.batch else 0
        # The first pass compiles shaders as it goes, and would flatter us. It is a process of its
        # own, unless that would take too long.
        passes = 2 if request.quick else 1
        cells = ["-p", listed(request.prefill * passes), "-n", listed([tokens] * passes)]
        cells += ["-d", listed(request.depth), "-o", "json"]
        if not request.quick:
            self.run("llama-bench", model, *cells, "-r", 1, "--no-warmup")
        rates: dict[Cell, float] = {}
        for row in json.loads(self.run("llama-bench", model, *cells, "-r", REPEATS)):
            work = "prefill" if row["n_prompt"] else "decode"
            cell = Cell(work, row["n_prompt"] + row["n_gen"], 1, row["n_depth"])
            rates[cell] = max(rates.get(cell, 0), statistics.median(row["samples_ts"]))
        return rates

    def many_streams(self, model: Path, request: Request, batch: list[int]) -> dict[Cell, float]:
        context = max(batch) * (max(request.depth) + request.tokens + 256)
        cells = ["-npp", listed(request.depth), "-npl", listed(batch), "-c", context]
        # Each width runs twice, and the warm second pass replaces the first.
        warm_up = WARM_UP_TOKENS if request.quick else request.tokens
        cells += ["-ntg", listed([warm_up, request.tokens]), "--output-format", "jsonl"]
        # At depth 0 it prints the empty prompt's rate as C's nan.
        output = re.sub(r"-?nan", "NaN", self.run("llama-batched-bench", model, *cells))
        rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        return {Cell("decode", row["tg"], row["pl"], row["pp"]): row["speed_tg"] for row in rows}

    def measure(self, model: Path, request: Request) -> Measured:
        batch = [streams for streams in request.batch if streams > 1]
        rates = self.many_streams(model, request, batch) if batch else {}
        if request.prefill or 1 in request.batch:
            rates |= self.one_stream(model, request)
        return Measured(self.device, rates)
