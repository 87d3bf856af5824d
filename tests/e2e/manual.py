"""Reads the manual's examples and links."""

import re
import textwrap

from harness import ROOT


def pages(root=ROOT):
    found = [root / "README.md", *sorted(root.glob("docs/*.md")), root / "examples/README.md"]
    return [str(page.relative_to(root)) for page in found]


def blocks(page, language):
    fenced = re.findall(
        rf"^ *```{language}\n(.*?)^ *```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    return [textwrap.dedent(block) for block in fenced]


def commands(page):
    """Each command after a `$`, with the output that the page shows for it."""
    found = []
    for entry in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, _, shown = entry.partition("\n")
        found.append((entry, "") if "<<" in command else (command, shown))
    return found


def anchors(file):
    headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(root):
    def leads_somewhere(file, link):
        name, _, anchor = link.partition("#")
        target = file.parent / name if name else file
        return target.exists() and (not anchor or anchor in anchors(target))

    pattern = re.compile(r"\]\((?!http)([^)]+)\)")
    links = [(page, link) for page in pages(root) for link in pattern.findall((root / page).read_text())]
    assert links
    return [(page, link) for page, link in links if not leads_somewhere(root / page, link)]
