"""Write api.md from the docstrings of the public names. `make docs` runs it."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import pyg_merge
from pyg_merge.segment.estimator import Estimator

HEADER = "# API reference\n\n`make docs` builds this page from the docstrings.\n"


TASKS = {
    "Pooling in a model": """
        MergePooling MergeInfo SparseState SparseSequential SAGEAggregate contract Coarsen""",
    "Scorers": "DistanceScorer PairScorer BoundaryScorer ScorerContext",
    "Learning from labels": "merge_loss task_merge_loss choose_threshold partition_score",
    "Segmenting": "Segmenter GraphSegmenter Hierarchy",
    "Training dense, running sparse": """
        DenseMergeConv DenseSAGEAggregate DenseState MergeSequential to_sparse sparsify
        equality_loss paper_loss binary_loss region_targets""",
    "Grids and adjacency": """
        image_to_graph graph_to_image grid_edge_index grid_pairs grid_adjacency to_adj_t""",
}


def render() -> str:
    parts = [HEADER]
    for task, names in TASKS.items():
        parts += [f"## {task}\n", *(entry(getattr(pyg_merge, name)) for name in names.split())]
    modules = "blockwise", "points", "mesh", "metrics", "datasets"
    for module in (getattr(pyg_merge, name) for name in modules):
        parts += [f"## {module.__name__}\n", *map(entry, public(module))]
    return "\n".join(parts)


def public(module: ModuleType) -> Iterator[object]:
    for name, member in sorted(vars(module).items()):
        is_ours = getattr(member, "__module__", "").startswith(module.__name__)
        if callable(member) and is_ours and not name.startswith("_"):
            yield member


def entry(member: object) -> str:
    node = ast.parse(inspect.getsource(inspect.unwrap(member))).body[0]
    if isinstance(node, ast.FunctionDef):
        return f"### {node.name}\n\n{signature(node.name, node)}\n\n{prose(node)}\n"
    body, methods = node.body, {}
    if Estimator in member.__bases__:
        body = body + ast.parse(inspect.getsource(Estimator)).body[0].body
    for child in body:
        if isinstance(child, ast.FunctionDef):
            methods.setdefault(child.name, child)  # not a property's setter
    parts = [f"### {node.name}", prose(node)]
    if "__init__" in methods:
        parts.insert(1, signature(node.name, methods["__init__"]))
    for name, method in methods.items():
        if not name.startswith("_") and ast.get_docstring(method):
            is_property = "property" in map(ast.unparse, method.decorator_list)
            title = f"`.{name}`" if is_property else signature(f".{name}", method)
            parts += [f"**{title}**", prose(method)]
    return "\n\n".join(parts) + "\n"


def signature(name: str, function: ast.FunctionDef) -> str:
    arguments = function.args
    arguments.args = [a for a in arguments.args if a.arg not in ("self", "cls")]
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"`{name}({ast.unparse(arguments)})`"


def prose(node: ast.AST) -> str:
    """A docstring as Markdown: `Args:` and the like become lists, and examples code blocks."""
    paragraphs = []
    for text in ast.get_docstring(node).split("\n\n"):
        if text.startswith(">>>"):
            text = f"```pycon\n{text}\n```"
        elif heading := re.match(r"\w+:\n", text):
            items = textwrap.dedent(text[heading.end() :])
            text = re.sub(r"^(\w[\w, ]*):", r"- `\1`:", items, flags=re.MULTILINE)
        paragraphs.append(text)
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render(), "utf-8")
