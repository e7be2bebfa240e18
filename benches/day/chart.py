"""A bar chart as SVG. It has no background, and its colours read on both white and black."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

WIDTH, LEFT, RIGHT, ROW = 720, 200, 120, 24
INK, PLAIN, ACCENT = "#767d86", "#9aa2ac", "#2f81f7"


@dataclass(frozen=True)
class Bar:
    group: str
    name: str
    seconds: float
    ratio: float
    ours: bool


def label(x: float, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}"{style}>{escape(text)}</text>'


def draw(title: str, bars: Sequence[Bar]) -> str:
    scale = (WIDTH - LEFT - RIGHT) / max(bar.seconds for bar in bars)
    shapes, y = [label(0, 16, title, ' font-size="15" font-weight="600"')], 24
    for group, members in groupby(bars, key=lambda bar: bar.group):
        y += 8
        if group:
            shapes.append(label(0, y + 15, group, ' font-weight="600"'))
            y += ROW
        for bar in members:
            length, fill = bar.seconds * scale, ACCENT if bar.ours else PLAIN
            style = f' fill="{ACCENT}" font-weight="600"' if bar.ours else ""
            shapes += [
                label(LEFT - 10, y + 14, bar.name, f' text-anchor="end"{style}'),
                f'<rect x="{LEFT}" y="{y + 1}" width="{length:.1f}" height="17" rx="2" fill="{fill}"/>',
                label(LEFT + length + 8, y + 14, f"{bar.seconds:.1f} s ({bar.ratio:.2f}\u00d7)", style),
            ]
            y += ROW
    size = f'width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"'
    font = f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>'
    return "\n".join([head, f"<title>{escape(title)}</title>", *shapes, "</svg>\n"])
