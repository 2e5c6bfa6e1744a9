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

# Each task's page in the manual, and its names. A module stands for all its public names.
TASKS = {
    "Pool in a model": (
        "layers.md",
        """MergePooling MergeInfo SparseState SparseSequential SAGEAggregate merge_loss
        task_merge_loss DistanceScorer PairScorer BoundaryScorer ScorerContext contract Coarsen
        to_adj_t""",
    ),
    "Train dense, run sparse": (
        "dense-to-sparse.md",
        """DenseMergeConv DenseSAGEAggregate DenseState MergeSequential equality_loss to_sparse
        sparsify choose_threshold partition_score paper_loss binary_loss region_targets""",
    ),
    "Segment images and volumes": ("images.md", "Segmenter"),
    "Segment any graph": ("graphs.md", "GraphSegmenter Hierarchy"),
    "Segment point clouds": ("points.md", "points"),
    "Segment meshes": ("meshes.md", "mesh"),
    "Go beyond memory": ("blocks.md", "blockwise"),
    "Score a segmentation": ("commands.md#scores", "metrics"),
    "Make grids and test data": (
        "dense-to-sparse.md#building-the-dense-model",
        "image_to_graph graph_to_image grid_edge_index grid_pairs grid_adjacency datasets",
    ),
}


def render() -> str:
    contents = "".join(f"- [{task}](#{anchor(task)})\n" for task in TASKS)
    parts = [HEADER, contents]
    for task, (page, names) in TASKS.items():
        parts.append(f"## {task}\n\n[The manual]({page}) has examples.\n")
        for member in (getattr(pyg_merge, name) for name in names.split()):
            if isinstance(member, ModuleType):
                parts += [f"Import the following from `{member.__name__}`.\n"]
                parts += map(entry, public(member))
            else:
                parts.append(entry(member))
    return "\n".join(parts)


def anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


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
