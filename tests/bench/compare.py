"""Runs trivet and llama.cpp in turn on the same random weights, and prints rates and ratios.

For Bonsai 2, trivet's file is rotated, like the real one. The peer's is Q2_0, its fastest ternary
type, and is not. For the other models both read one file. Run it from the repository's root:
python3 -m tests.bench.compare. It needs only numpy.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from image.models.gguf_file import Type

from . import curve, random_model
from .contenders import CLASSES, Measured, Peer, Request, measure_trivet
from .shapes import SHAPES

CURVE, PEER_CURVE = list(range(1, 65)), [1, 4, 8, 9, 16, 32, 64]

type Row = dict[str, Any]


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def names_from(known: Iterable[str]) -> Callable[[str], list[str]]:
    spelling = {name.lower(): name for name in known}

    def names(text: str) -> list[str]:
        try:
            return [spelling[word] for word in text.lower().split(",")]
        except KeyError as error:
            raise argparse.ArgumentTypeError(f"{error} is not one of {', '.join(known)}") from None

    return names


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--trivet", type=shlex.split, default="build/trivet", help="the command that runs it")
    add("--peer", type=Path, help="peer-bundle's folder or its tarball; else trivet runs alone")
    add("--models", type=names_from(SHAPES), default="27B", help=",".join(SHAPES))
    add("--classes", type=names_from(CLASSES), default="rdna1,rdna3.5", help=",".join(CLASSES))
    add("--prefill", type=numbers, default="512,4096", help="prompt lengths; 0 for none")
    add("--batch", type=numbers, default="1,8", help="streams that decode at once; 0 for none")
    add("--depth", type=numbers, default="0", help="tokens already in each stream")
    add("--tokens", type=int, default=128, help="decoded for each stream")
    add("--type", choices=random_model.TERNARY_TYPES, default="PQ2_0", help="of trivet's file")
    add("--curve", action="store_true", help="1 to 64 streams, 16 tokens each, and prefill 512")
    add("--skewed", action="store_true", help="let routers favour some experts")
    add("--layers", type=int, help="cut the models to this many")
    add("--folder", type=Path, default="/var/tmp", help="where a model lies while it is measured")
    add("--json", type=Path, help="write the results to this file too")
    if parser.parse_args().curve:
        parser.set_defaults(batch=CURVE, tokens=16, prefill=[512])
    return parser.parse_args()


def unpacked(peer: Path, scratch: Path) -> Path:
    if peer.is_dir():
        return peer
    shutil.unpack_archive(peer, scratch, filter="data")
    return scratch / "peer"


def note(text: str) -> None:
    print(text, file=sys.stderr)


def compare(
    size: str, peers: dict[str, Peer], model: Path, given: argparse.Namespace
) -> Iterator[Row]:
    prefill, batch = (list(filter(None, cells)) for cells in (given.prefill, given.batch))
    request = Request(prefill, batch, given.depth, given.tokens, quick=given.curve)
    peer_request = request
    if given.curve:
        peer_request = replace(request, batch=[size for size in batch if size in PEER_CURVE])

    random_model.write(model, size, Type[given.type], skewed=given.skewed, layers=given.layers)
    ours = {}
    for name in given.classes:
        ours[name] = measure_trivet(given.trivet, model, CLASSES[name], request)
        note(f"{size} {name}: trivet ran on {ours[name].device}")

    if peers and not SHAPES[size].experts[0]:
        random_model.write(model, size, Type.Q2_0, rotated=False, layers=given.layers)
    for name, own in ours.items():
        theirs = peers[name].measure(model, peer_request) if peers else Measured("nothing", {})
        note(f"{size} {name}: llama.cpp ran on {theirs.device}")
        for cell in request.cells():
            rate, peer_rate = own.rates[cell], theirs.rates.get(cell)
            yield {
                "model": size + " skewed" * given.skewed,
                "class": name,
                **cell._asdict(),
                "trivet": rate,
                "llama.cpp": peer_rate,
                "ratio": peer_rate and rate / peer_rate,
                "devices": [own.device, theirs.device],
            }


def table(rows: list[Row]) -> str:
    columns = [column for column in rows[0] if column != "devices"]
    shown = [row for row in rows if row["ratio"]] or rows
    lines = [columns] + [[row[column] for column in columns] for row in shown]
    return "\n".join(
        " ".join(f"{value:9.2f}" if isinstance(value, float) else f"{value!s:>9}" for value in line)
        for line in lines
    )


def main() -> None:
    given = arguments()
    if not any(given.prefill + given.batch):
        sys.exit("--prefill 0 with --batch 0 leaves nothing to measure")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="trivet-bench-", dir=given.folder) as scratch:
        version, peers = "absent", {}
        if given.peer:
            bundle = unpacked(given.peer, Path(scratch))
            packages = (bundle / "VERSIONS").read_text().splitlines()
            version = dict(line.split() for line in packages)["llama.cpp-tools"]
            peers = {name: Peer(bundle, CLASSES[name]) for name in given.classes}
        try:
            for size in given.models:
                rows.extend(compare(size, peers, Path(scratch, "model.gguf"), given))
        finally:  # a late failure keeps what was measured before it
            if rows:
                print(f"Tokens a second, random weights, llama.cpp {version}\n{table(rows)}")
            if rows and given.curve:
                print(curve.summary(rows))
            if rows and given.json:
                report = {"peer": version, "type": given.type, "layers": given.layers, "rows": rows}
                given.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
