"""Runs trivet and llama.cpp in turn on the same random weights, and prints rates and ratios.

Trivet's file is rotated, like the real Bonsai 2. The peer's is Q2_0, its fastest ternary type, and
is not. Run it from the repository's root: python3 -m tests.bench.compare. It needs only numpy.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from image.models.gguf_file import Type

from . import random_model
from .contenders import CLASSES, Peer, Request, measure_trivet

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
    add("--peer", type=Path, required=True, help="peer-bundle's folder, or a tarball of it")
    add("--models", type=names_from(random_model.SHAPES), default="27B", help="27B,9B,4B,2B")
    add("--classes", type=names_from(CLASSES), default="rdna1,rdna3.5", help=",".join(CLASSES))
    add("--prefill", type=numbers, default="512,4096", help="prompt lengths; 0 for none")
    add("--batch", type=numbers, default="1,8", help="streams that decode at once; 0 for none")
    add("--depth", type=numbers, default="0", help="tokens already in each stream")
    add("--tokens", type=int, default=128, help="decoded for each stream")
    add("--type", choices=random_model.TERNARY_TYPES, default="PQ2_0", help="of trivet's file")
    add("--layers", type=int, help="cut the models to this many")
    add("--folder", type=Path, default="/var/tmp", help="where a model lies while it is measured")
    add("--json", type=Path, help="write the results to this file too")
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
    request = Request(prefill, batch, given.depth, given.tokens)

    random_model.write(model, size, Type[given.type], rotated=True, layers=given.layers)
    ours = {}
    for name in peers:
        ours[name] = measure_trivet(given.trivet, model, CLASSES[name], request)
        note(f"{size} {name}: trivet ran on {ours[name].device}")

    random_model.write(model, size, Type.Q2_0, rotated=False, layers=given.layers)
    for name, peer in peers.items():
        theirs = peer.measure(model, request)
        note(f"{size} {name}: llama.cpp ran on {theirs.device}")
        for cell in request.cells():
            yield {
                "model": size,
                "class": name,
                **cell._asdict(),
                "trivet": ours[name].rates[cell],
                "llama.cpp": theirs.rates[cell],
                "ratio": ours[name].rates[cell] / theirs.rates[cell],
                "devices": [ours[name].device, theirs.device],
            }


def table(rows: list[Row]) -> str:
    columns = [column for column in rows[0] if column != "devices"]
    lines = [columns] + [[row[column] for column in columns] for row in rows]
    return "\n".join(
        " ".join(f"{value:9.2f}" if isinstance(value, float) else f"{value:>9}" for value in line)
        for line in lines
    )


def main() -> None:
    given = arguments()
    if not any(given.prefill + given.batch):
        sys.exit("--prefill 0 with --batch 0 leaves nothing to measure")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="trivet-bench-", dir=given.folder) as scratch:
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
            if rows and given.json:
                report = {"peer": version, "type": given.type, "layers": given.layers, "rows": rows}
                given.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
