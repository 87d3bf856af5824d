"""Draws tasks a second as SVG: a panel for each taskd trial that has peers, each on its own linear scale."""

import statistics
from dataclasses import dataclass
from html import escape

from .model import Trial
from .results import Verdict, number

WIDTH, MARGIN, PANEL_WIDTH, BAR_LEFT, BAR_WIDTH, LINE = 960, 24, 468, 156, 210, 24
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600; font-size: 14px } .note { fill: #59636e; font-size: 12px }
.own { fill: #0969da } .peer { fill: #afb8c1 } line { stroke: #1f2328 }
"""


@dataclass
class Bar:
    label: str
    rates: list[float]


def panels_of(verdicts: list[Verdict]) -> dict[str, list[Bar]]:
    panels: dict[str, list[Bar]] = {}
    for verdict in verdicts:
        row = verdict.row
        if row.figure == "rate" and isinstance(row.beside, Trial) and row.beside.is_peer:
            panels.setdefault(row.title, [Bar("taskd", verdict.own)]).append(
                Bar(row.beside.label, verdict.other)
            )
    return panels


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def draw_panel(title: str, bars: list[Bar], left: int, top: int) -> list[str]:
    scale = BAR_WIDTH / max(max(bar.rates) for bar in bars)
    shapes, start = [text(left, top, title, 'class="title"')], left + BAR_LEFT
    for index, bar in enumerate(bars):
        y, median = top + LINE * (index + 1), statistics.median(bar.rates)
        low, high = start + min(bar.rates) * scale, start + max(bar.rates) * scale
        kind = "peer" if index else "own"
        shapes += [
            text(start - 8, y, bar.label, 'text-anchor="end"'),
            f'<rect class="{kind}" x="{start}" y="{y - 13}" width="{median * scale:.1f}" height="17"/>',
            f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{y - 4.5}" y2="{y - 4.5}"/>',
            text(high + 6, y, number(median)),
        ]
    return shapes


def draw_chart(verdicts: list[Verdict], hardware: str) -> str:
    panels = list(panels_of(verdicts).items())
    if not panels:
        return ""
    heading = "Tasks completed a second: the median, and the range over rounds. Each panel has its own scale."
    shapes, top = [text(MARGIN, 30, heading)], 68
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, (title, bars) in enumerate(pair):
            shapes += draw_panel(title, bars, MARGIN + column * PANEL_WIDTH, top)
        top += LINE * (max(len(bars) for _, bars in pair) + 2)
    size = f'width="{WIDTH}" height="{top + 8}" viewBox="0 0 {WIDTH} {top + 8}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
            f"<title>{heading}</title><style>{STYLE}</style>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            text(MARGIN, top - 10, hardware, 'class="note"'),
            "</svg>\n",
        ]
    )
