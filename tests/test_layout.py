import ast
from importlib.util import resolve_name
from pathlib import Path

import pyg_merge

ROOT = Path(pyg_merge.__file__).parent
LEVELS = {
    "ops": 0,
    "graph": 1,
    "nn": 2,
    "datasets": 3,
    "metrics": 3,
    "segment": 4,
    "image": 5,
    "points": 5,
    "mesh": 6,
    "blockwise": 6,
    "cli": 7,
}


def imported_names(node, package):
    if isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_imports_point_down():
    crossings = set()
    for file in ROOT.rglob("*.py"):
        parts = file.relative_to(ROOT.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            for name in imported_names(node, ".".join(parts[:-1])):
                package, *path = name.split(".")
                if package == "pyg_merge" and path and path[0] != parts[1]:
                    crossings.add((parts[1], path[0]))
    assert ("nn", "graph") in crossings
    assert not [pair for pair in crossings if LEVELS[pair[0]] <= LEVELS[pair[1]]]
