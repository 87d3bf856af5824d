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


def markdown_table(lines: list[dict[str, str]]) -> str:
    heads, *body = grid(lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in [heads, ["---"] * len(heads), *body])


def in_short(verdict: Verdict) -> str:
    """The ratio, or the figure where nothing stands beside it, then the spread."""
    cells = verdict.cells()
    text = (cells["Ratio"] or cells["taskd"]) + (f" ({cells['Spread']})" if cells["Spread"] else "")
    return f"{text}, **missed**" if verdict.is_missed else text


def line_for_each_row(verdicts: list[Verdict]) -> list[dict[str, str]]:
    """A figure that is the same as in the line above is left out, with its title."""
    lines, last = [], None
    for it in verdicts:
        cells, is_compared = it.cells(), it.row.beside is not None
        own = (it.row.title, cells["taskd"] if is_compared else in_short(it))
        what, figure = ("", "") if own == last else own
        ratio = in_short(it) if is_compared else ""
        lines.append(
            {"What": what, "taskd": figure, "Beside": cells["Beside"], "Ratio": ratio, "Goal": it.goal}
        )
        last = own
    return lines


def line_for_each_title(verdicts: list[Verdict]) -> list[dict[str, str]]:
    blank = {it.row.column: "" for it in verdicts}
    lines: dict[str, dict[str, str]] = {}
    for it in verdicts:
        what = it.row.title + (f", beside {it.row.beside.label}" if it.row.beside else "")
        lines.setdefault(what, {"What": what, **blank, "Goal": it.goal})[it.row.column] = in_short(it)
    return list(lines.values())


def section(group: Group, verdicts: list[Verdict]) -> str:
    lines = (line_for_each_title if verdicts[0].row.column else line_for_each_row)(verdicts)
    rows_by_options: dict[str, list[str]] = {}
    for it in verdicts:
        rows_by_options.setdefault(it.result.options, []).append(it.row.name)
    usual = max(rows_by_options, key=lambda options: len(rows_by_options[options]))
    runs = [
        (group.name, usual),
        *((",".join(rows), it) for it, rows in rows_by_options.items() if it != usual),
    ]
    commands = [f"`{f'make {group.target} ONLY={only} {options}'.strip()}`" for only, options in runs]
    return f"\n{markdown_table(lines)}\n{', then '.join(commands)}\n\n"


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
            page = between_markers(page, group.name, section(group, verdicts))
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
