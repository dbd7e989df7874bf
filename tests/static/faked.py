"""Runs the static program on a faked board: a sysfs tree for it, and fake_gpu.c for the kernel."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).parents[2] / "build"
MIB, GIB = 1 << 20, 1 << 30
NO_SERIAL = "did not write the job's serial number"  # how a killed job ends


@dataclass(frozen=True)
class Board:
    name: str
    chip: str
    pci_device: int
    carve_out: int
    gtt: int
    ram: int


BC250 = Board("bc250", "gfx1013", 0x13FE, 512 * MIB, gtt=16 * GIB, ram=15200 * MIB)
STRIX_HALO = Board("strix-halo", "gfx1151", 0x1586, 512 * MIB, gtt=124 * GIB, ram=125 * GIB)
RDNA1 = Board("rdna1", "gfx1010", 0x731F, 8 * GIB, gtt=8 * GIB, ram=16 * GIB)
STRIX_POINT = Board("strix-point", "gfx1150", 0x150E, 512 * MIB, gtt=30 * GIB, ram=31 * GIB)
BOARDS = [BC250, STRIX_HALO]


class Machine:
    def __init__(self, root: Path, board: Board, program: str = "trivet-faked") -> None:
        self.root, self.state, self.program = root, root / "state", BUILD / "static" / program
        self.card = root / "sys/bus/pci/drivers/amdgpu/0000:04:00.0"
        files = {
            self.card / "vendor": "0x1002",
            self.card / "device": hex(board.pci_device),
            self.card / "mem_info_vram_total": board.carve_out,
            self.card / "mem_info_vram_used": 16 * MIB,
            self.card / "mem_info_gtt_total": board.gtt,
            self.card / "mem_info_gtt_used": 16 * MIB,
            self.card / "hwmon/hwmon0/temp1_input": 60000,
            root / "proc/meminfo": f"MemTotal: {board.ram >> 10} kB\nActive(anon): 400000 kB",
        }
        for path, value in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")

    def kill_jobs(self) -> "Machine":
        """So a run ends at its first submission: pipelines compiled, memory taken, none loaded."""
        (self.root / "killed").touch()
        return self

    def environment(self, **more: str) -> dict[str, str]:
        """Without the caller's RADV_* and ACO_*, which would change the code."""
        state = {name: str(self.root) for name in ("HOME", "XDG_RUNTIME_DIR", "FAKE_GPU_ROOT")}
        return state | {"PATH": os.devnull} | more

    def command(self, *arguments: object) -> list[str]:
        return [str(word) for word in (self.program, *arguments, "--state-dir", self.state)]

    def run(self, *arguments: object, **environment: str) -> subprocess.CompletedProcess[str]:
        (self.root / "events").unlink(missing_ok=True)
        return subprocess.run(
            self.command(*arguments),
            env=self.environment(**environment),
            capture_output=True,
            text=True,
            timeout=500,
            check=False,
        )

    def events(self, kind: str | None = None) -> list[list[str]]:
        lines = [line.split() for line in (self.root / "events").read_text().splitlines()]
        return [words for words in lines if kind in (None, words[0])]

    def allocated_bytes(self) -> int:
        """At the peak."""
        live: dict[str, int] = {}
        peak = 0
        for kind, *words in self.events():
            if kind == "allocate":
                live[words[0]] = int(words[1])
                peak = max(peak, sum(live.values()))
            elif kind == "free":
                del live[words[0]]
        return peak
