"""Holds the product to the table of folders in docs/architecture.md, and refuses circles.

Usage: check_layers.py OBJECT-FOLDER
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Graph = dict[str, set[str]]

TABLE = Path("docs/architecture.md")
PROGRAM_FOLDERS = ("common", "probe", "brokerd", "client", "cli", "gateway", "kernels", "inference")
INCLUDE = re.compile(r'^#include "(.*)"', re.MULTILINE)
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
STRUCT_DEFINITION = re.compile(r"\bstruct (\w+) \{")
STRUCT_MENTION = re.compile(r"\bstruct (\w+)\b")


def module_of(path: str) -> str:
    """A C file and its header are one module."""
    return path.rsplit(".", 1)[0]


def read_table() -> dict[str, list[str]]:
    """Each folder or top-level module, in order, with the prefixes that it may include."""
    section = TABLE.read_text().split("\n## Folders\n")[1].split("\n## ")[0]
    rows: dict[str, list[str]] = {}

    for line in section.splitlines():
        if line.startswith("| `"):
            names, _, allowed = line.strip("|").split("|")
            for name in re.findall(r"`(.*?)`", names):
                above = [row for row in rows if row.split("/")[0] == name.split("/")[0]]
                rows[name] = re.findall(r"`(.*?)`", allowed) + (above if "above" in allowed else [])
    return rows


def row_of(path: str, rows: dict[str, list[str]]) -> str | None:
    return next((row for row in (module_of(path), f"{Path(path).parent}/") if row in rows), None)


def check_table(includes: Graph) -> Iterator[str]:
    rows = read_table()
    order = list(rows)

    for path, headers in includes.items():
        row = row_of(path, rows)
        if not row:
            yield f"{path} is in no row of {TABLE}"
            continue

        for header in sorted(headers):
            other = row_of(header, rows)
            if not other or other == row or (other == "common/" and "kernels/" not in row):
                continue
            listed = any(name == other or name == f"{other.split('/')[0]}/*" for name in rows[row])
            if not listed or order.index(other) > order.index(row):
                yield f"{path} includes {header}, which the row of {row} does not allow"


def find_circles(graph: Graph, what: str) -> Iterator[str]:
    """Cuts each circle once it is reported, so that the next one shows."""
    left = {node: edges - {node} for node, edges in graph.items()}

    while True:
        try:
            TopologicalSorter(left).prepare()
            return
        except CycleError as error:
            circle = error.args[1]
            left[circle[1]].remove(circle[0])
            yield f"a circle of {what}: {' <- '.join(circle)}"


def read_calls(sources: list[str], objects: Path) -> Graph:
    """Which module uses a symbol of which, by the objects that the build has made."""
    files = {str(objects / f"{module_of(s)}.o"): module_of(s) for s in sources if s.endswith(".c")}
    listing = subprocess.check_output(["nm", "-A", "-P", "-g", *files], text=True)
    definers: Graph = defaultdict(set)
    uses: Graph = defaultdict(set)

    for file, symbol, kind, *_ in map(str.split, listing.splitlines()):
        module = files[file.rstrip(":")]
        if kind == "U":
            uses[module].add(symbol)
        else:
            definers[symbol].add(module)

    # A name that two programs each define says nothing about which one is meant.
    return {
        module: {d for symbol in symbols if len(definers[symbol]) == 1 for d in definers[symbol]}
        for module, symbols in uses.items()
    }


def main(objects: Path) -> int:
    sources = sorted(
        str(path)
        for folder in PROGRAM_FOLDERS
        for path in Path(folder).rglob("*")
        if path.suffix in (".c", ".h", ".hip")
    )
    texts = {path: COMMENT.sub("", Path(path).read_text()) for path in sources}
    includes = {path: set(INCLUDE.findall(text)) for path, text in texts.items()}
    problems = list(check_table(includes))

    homes: Graph = defaultdict(set)
    for path in sources:
        for name in STRUCT_DEFINITION.findall(texts[path]) if path.endswith(".h") else ():
            homes[name].add(path)
    problems += [f"struct {n} is defined in {sorted(p)}" for n, p in homes.items() if len(p) > 1]

    # A header that names a struct depends on that struct's header, so a forward declaration counts.
    graph: Graph = defaultdict(set)
    for path, text in texts.items():
        named = set(STRUCT_MENTION.findall(text)) if path.endswith(".h") else set()
        headers = includes[path].union(*(homes.get(name, set()) for name in named))
        graph[module_of(path)] |= set(map(module_of, headers))
    problems += find_circles(graph, "includes")
    problems += find_circles(read_calls(sources, objects), "calls")

    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
