"""check-cycles.py OBJECT...

Fails if the folders of one program's objects need each other's symbols in a cycle, and prints those symbols.
Folders are compared with their siblings, each together with its subfolders, and a folder's own files count as
one more sibling of its subfolders. So any cycle shows, at the level where it closes.
"""

import subprocess
import sys
from collections import defaultdict
from pathlib import PurePath

Uses = dict[str, dict[str, list[str]]]  # using folder -> defining folder -> a line for each symbol


def read_symbols(objects: list[str], which: str) -> list[tuple[PurePath, str]]:
    command = ["nm", "--print-file-name", "--portability", "--extern-only", which, *objects]
    rows = [line.rsplit(": ", 1) for line in subprocess.check_output(command, text=True).splitlines()]
    return [(PurePath(file), rest.split()[0]) for file, rest in rows]


def siblings(first: PurePath, second: PurePath) -> tuple[str, str]:
    """The two folders that hold these files, at the level where their paths part."""
    common = next(parent for parent in first.parents if parent in second.parents)
    return tuple(
        f"{common}/*.o" if file.parent == common else f"{common / file.relative_to(common).parts[0]}/"
        for file in (first, second)
    )


def find_uses(objects: list[str]) -> Uses:
    homes = {symbol: file for file, symbol in read_symbols(objects, "--defined-only")}
    uses = defaultdict(lambda: defaultdict(list))
    for file, symbol in read_symbols(objects, "--undefined-only"):
        home = homes.get(symbol, file)
        if home.parent != file.parent:
            user, provider = siblings(file, home)
            uses[user][provider].append(f"{file.stem} uses {symbol} of {home.stem}")
    return uses


def reachable(uses: Uses, start: str) -> set[str]:
    found, pending = set(), [start]
    while pending:
        fresh = uses.get(pending.pop(), {}).keys() - found
        found |= fresh
        pending += fresh
    return found


def main() -> int:
    uses = find_uses(sys.argv[1:])
    in_cycles = [
        (len(symbols), user, provider, symbols)
        for user, providers in uses.items()
        for provider, symbols in providers.items()
        if user in reachable(uses, provider)
    ]
    if in_cycles:
        print("Folders depend on each other in a cycle. The thinnest links, the likely cause, come first.")
    for _, user, provider, symbols in sorted(in_cycles):
        print(f"{user} -> {provider}", *symbols, sep="\n    ")
    return 1 if in_cycles else 0


if __name__ == "__main__":
    sys.exit(main())
