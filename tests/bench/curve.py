"""Draws decode rates against streams from compare.py's JSON: a panel for each model and class.

python3 -m tests.bench.curve bench.json [more.json ...] > curve.svg
"""

import itertools
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

type Row = dict[str, Any]
type Curve = dict[int, float]  # streams: tokens a second

PANEL_WIDTH, PANEL_HEIGHT, COLUMNS = 300, 200, 3
LEFT, RIGHT, TOP, BOTTOM, HEADING = 48, 14, 28, 28, 48
COLOURS = {"trivet": "#0b6bcb", "llama.cpp": "#c2410c"}


def curves(rows: list[Row]) -> dict[str, dict[str, Curve]]:
    """By panel, then by contender."""
    panels: dict[str, dict[str, Curve]] = {}
    for row, name in itertools.product(rows, COLOURS):
        if row["work"] == "decode" and row[name]:
            depth = f", depth {row['depth']}" if row["depth"] else ""
            panel = panels.setdefault(f"{row['model']}, {row['class']}{depth}", {})
            panel.setdefault(name, {})[row["streams"]] = row[name]
    return panels


def deepest_fall(curve: Curve) -> tuple[float, int]:
    """The share by which a rate lies under that of a smaller batch, and its streams."""
    sizes = sorted(curve)
    bests = itertools.accumulate((curve[size] for size in sizes), max)
    return max((1 - curve[size] / best, size) for size, best in zip(sizes, bests, strict=True))


def summary(rows: list[Row]) -> str:
    lines = []
    for title, panel in curves(rows).items():
        falls = {name: deepest_fall(curve) for name, curve in panel.items()}
        words = (
            f"{name} {fall:.0%} at {at}" if fall else f"{name} none"
            for name, (fall, at) in falls.items()
        )
        lines.append(f"{title}: deepest fall under a smaller batch: {', '.join(words)}")
    return "\n".join(lines)


def text(x: float, y: float, words: object, anchor: str = "start", colour: str = "#333") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(str(words))}</text>'


def draw_panel(title: str, panel: dict[str, Curve]) -> list[str]:
    highest = max(max(curve.values()) for curve in panel.values())
    widest = max(max(curve) for curve in panel.values())
    decade = 10 ** math.floor(math.log10(highest / 5))
    step: float = next(
        decade * factor for factor in (1, 2, 5, 10) if 5 * decade * factor >= highest
    )
    steps = math.ceil(highest / step)

    def x(streams: int) -> float:
        return LEFT + streams / widest * (PANEL_WIDTH - LEFT - RIGHT)

    def y(rate: float) -> float:
        return PANEL_HEIGHT - BOTTOM - rate / (steps * step) * (PANEL_HEIGHT - TOP - BOTTOM)

    shapes = [text(LEFT, TOP - 10, title)]
    for rate in (step * index for index in range(steps + 1)):
        shapes.append(f'<path d="M{LEFT} {y(rate):.1f}H{x(widest):.0f}" stroke="#ddd"/>')
        shapes.append(text(LEFT - 6, y(rate) + 4, f"{rate:g}", "end"))
    ticks = [size for size in (1, 8, 16, 32, 48, 64) if size <= widest]
    shapes += [text(x(size), y(0) + 16, size, "middle") for size in ticks]
    for name, curve in panel.items():
        points = " ".join(f"{x(size):.1f},{y(curve[size]):.1f}" for size in sorted(curve))
        pen = f'fill="none" stroke="{COLOURS[name]}" stroke-width="2"'
        shapes.append(f'<polyline points="{points}" {pen}/>')
    return shapes


def draw(rows: list[Row]) -> str:
    panels = curves(rows)
    width, height = COLUMNS * PANEL_WIDTH, HEADING + math.ceil(len(panels) / COLUMNS) * PANEL_HEIGHT
    devices = ", ".join(sorted({row["devices"][0] for row in rows}))
    size, font = f'viewBox="0 0 {width} {height}"', 'font-family="sans-serif" font-size="12"'
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 20, f"Total tokens a second against streams. Random weights, on {devices}."),
    ]
    for index, (name, colour) in enumerate(COLOURS.items()):
        shapes.append(text(LEFT + 70 * index, 38, f"— {name}", colour=colour))
    for index, (title, panel) in enumerate(panels.items()):
        place = f"{index % COLUMNS * PANEL_WIDTH} {HEADING + index // COLUMNS * PANEL_HEIGHT}"
        shapes += [f'<g transform="translate({place})">', *draw_panel(title, panel), "</g>"]
    return "\n".join([*shapes, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    reports = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
    print(draw([row for report in reports for row in report["rows"]]))
