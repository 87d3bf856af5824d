"""Results as tables: on the terminal, and between the markers of docs/performance.md."""

import re

from .chart import draw_chart
from .model import ROOT, Group
from .results import Verdict, read_results

PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "performance.svg"


def grid(lines: list[dict[str, str]]) -> list[list[str]]:
    """The heads, then the lines, without the columns that are empty."""
    heads = [head for head in lines[0] if any(line[head] for line in lines)]
    return [heads, *([line[head] for head in heads] for line in lines)]


def print_table(lines: list[dict[str, str]]) -> None:
    cells = grid(lines)
    widths = [max(map(len, column)) for column in zip(*cells)]
    for line in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())
    print(flush=True)


def markdown_table(verdicts: list[Verdict]) -> str:
    lines = [{"What": it.row.title, **it.cells(), "Command": f"`{it.result.command}`"} for it in verdicts]
    heads, *body = grid(lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in [heads, ["---"] * len(heads), *body])


def between_markers(page: str, name: str, text: str) -> str:
    pattern = rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)"
    page, count = re.subn(pattern, lambda found: found[1] + text + found[2], page, flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{PAGE} needs the lines <!-- {name} --> and <!-- /{name} -->, once each")
    return page


def write_report(groups: list[Group]) -> None:
    """A group with no results keeps the table that it has."""
    results, page, shown = read_results(), PAGE.read_text(), []
    for group in groups:
        verdicts = [Verdict(row, results[row.name]) for row in group.rows if row.name in results]
        if absent := [row.name for row in group.rows if row.name not in results]:
            print(f"Not measured: {', '.join(absent)}")
        if verdicts:
            page = between_markers(page, group.name, f"\n{markdown_table(verdicts)}\n")
            shown += verdicts
    if not shown:
        raise SystemExit("There are no results yet: run `make bench` first.")
    hardware = "; ".join(sorted({verdict.result.hardware for verdict in shown}))
    page = between_markers(page, "hardware", f"\nMeasured on {hardware}.\n\n")
    if chart := draw_chart(shown, hardware):
        CHART.write_text(chart)
        page = between_markers(
            page, "chart", f"\n![Tasks completed a second, beside the peers]({CHART.name})\n\n"
        )
    PAGE.write_text(page)
    print(f"Wrote {PAGE.relative_to(ROOT)}")
