"""What the commands do with clouds and meshes. Heavy imports wait until one runs."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .options import tell

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch_geometric.data import Data

    from ..mesh.files import MeshFile
    from ..points.files import CloudFile
    from ..segment.graph_segmenter import GraphSegmenter

SUFFIXES = (".ply", ".las", ".laz", ".obj", ".stl", ".off")
_TEXT_SUFFIXES = (".txt", ".seg", ".labels")
_LABEL_SUFFIXES = (*SUFFIXES, *_TEXT_SUFFIXES, ".npy")
_INPUTS = {"mesh": "meshes", "image": "images", "graph": "clouds or graphs"}


class Truth:
    """Where the true labels are: in a `field` of each file, or in `labels`, a folder or a file."""

    def __init__(
        self, labels: Path | None = None, field: str | None = None, ignore: int | None = None
    ) -> None:
        self.labels, self.field, self.ignore = labels, field, ignore
        self._files: dict[Path, Path] = {}  # so that a large folder is listed once

    def files(self, sources: Sequence[Path]) -> list[Path]:
        """The file that holds each source's labels."""
        from ..image.folders import partners
        from ..image.sources import Location

        if self.labels is None:
            return list(sources)
        if new := [source for source in sources if source not in self._files]:
            found = partners(list(map(Location, new)), self.labels, "label", _LABEL_SUFFIXES)
            self._files |= zip(new, (Path(location.path) for location in found), strict=True)
        return [self._files[source] for source in sources]

    def read(self, file: CloudFile | MeshFile) -> NDArray[Any]:
        """An id for each point or face, [N] or [annotators, N]. Unlabelled ones get -1."""
        import numpy as np

        from ..mesh.files import MeshFile
        from ..segment.reading import as_ids, reading

        [path] = self.files([file.path])
        if path.suffix.lower() in SUFFIXES:
            own = file if path.samefile(file.path) else _open(path)
            ids = own.labels(self.field or "label")
        else:
            with reading(path):
                is_text = path.suffix.lower() in _TEXT_SUFFIXES
                table = np.loadtxt(path, encoding="utf-8-sig") if is_text else np.load(path)
            ids = as_ids(np.atleast_1d(table.squeeze()), str(path))
        counts = [len(file)] + ([file.num_vertices] if isinstance(file, MeshFile) else [])
        ids = ids if ids.shape[-1] in counts else ids.T
        if ids.ndim > 2 or ids.shape[-1] not in counts:
            what = "faces" if isinstance(file, MeshFile) else "points"
            raise ValueError(
                f"{path} has labels of shape {list(ids.shape)}, "
                f"but {file.path} has {len(file)} {what}"
            )
        if isinstance(file, MeshFile) and ids.shape[-1] != len(file):
            ids = np.apply_along_axis(file.from_vertices, -1, ids)
        known = np.zeros(len(file), bool)
        known[file.rows] = True
        return np.where(known & (ids >= 0) & (ids != self.ignore), ids, -1)


def train(
    sources: Sequence[Path],
    truth: Truth,
    out: Path,
    *,
    model: str | None = None,
    fields: Sequence[str] | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    quiet: bool = False,
) -> GraphSegmenter:
    """Fit a segmenter to clouds or to meshes, and keep the best so far in `out`."""
    import torch
    from tqdm import tqdm

    from ..mesh.files import has_faces

    truth.files(sources)
    if odd := [source for source in sources if has_faces(source) != has_faces(sources[0])]:
        raise ValueError(f"of {sources[0]} and {odd[0]}, one is a cloud and one a mesh")
    segmenter = _segmenter(sources[0], model, device)
    if fields is None and segmenter.model is None:
        fields = [name for name in _common_fields(sources) if name != truth.field]

    def example(source: Path) -> Data:
        ids = truth.read(file := _open(source))
        graph = _graph(file, segmenter, fields)[1]
        graph.y = torch.from_numpy(ids[..., file.rows])
        return graph

    out.parent.mkdir(parents=True, exist_ok=True)
    graphs = map(example, tqdm(sources, "Reading", disable=quiet))
    segmenter.fit(graphs, steps, progress=not quiet, seed=seed, checkpoint=out)
    return segmenter


def result_suffixes(source: Path, overlay: bool = False) -> list[str]:
    """The keys of `Cutter.results`, so that they can be claimed before the work."""
    from ..image.files import OVERLAY_SUFFIX

    own = source.suffix.lower()
    return [own if own in (".las", ".laz") else ".ply", *[OVERLAY_SUFFIX] * overlay]


class Cutter:
    """A model file or none, and where to cut its hierarchy."""

    def __init__(
        self,
        model: str | None = None,
        segments: int | None = None,
        threshold: float | None = None,
        min_size: int = 1,
        fields: Sequence[str] | None = None,
        device: str = "cpu",
    ) -> None:
        self.model, self.fields, self.device = model, fields, device
        self.cut = segments, threshold, min_size

    def results(self, source: Path, overlay: bool = False) -> dict[str, bytes]:
        """The input with a `segment` field, and a picture, each under its suffix."""
        from ..image.files import encode_picture
        from ..mesh.files import surface_points
        from ..points.picture import draw_points

        file = _open(source)
        data, labels = self._segment(file)
        contents = [file.encode(labels)]
        if overlay:
            pos, rows = surface_points(data) if "face" in data else (data.pos.numpy(), ...)
            contents.append(encode_picture(draw_points(pos, labels[rows])))
        return dict(zip(result_suffixes(source, overlay), contents, strict=True))

    def found_and_true(self, source: Path, truth: Truth) -> tuple[NDArray[Any], NDArray[Any]]:
        """The segments that `results` would write, and the true labels."""
        file = _open(source)
        ids = truth.read(file)
        return file.segments(self._segment(file)[1]), ids

    def _segment(self, file: CloudFile | MeshFile) -> tuple[Data, NDArray[Any]]:
        segmenter = _segmenter(file.path, self.model, self.device)
        data, graph = _graph(file, segmenter, self.fields)
        return data, segmenter.segment(graph, *self.cut).numpy()


def saved_and_true(result: Path, truth: Truth) -> tuple[NDArray[Any], NDArray[Any]]:
    """The `segment` field of a finished result, and the true labels."""
    file = _open(result)
    return file.labels("segment"), truth.read(file)


def _open(path: Path) -> CloudFile | MeshFile:
    from ..mesh.files import MeshFile, has_faces
    from ..points.files import CloudFile

    return MeshFile(path) if has_faces(path) else CloudFile(path)


def _common_fields(sources: Sequence[Path]) -> list[str]:
    """The colours and the intensity, where they vary in every cloud."""
    from ..points.files import CloudFile

    usual = [CloudFile(source).usual_fields() for source in sources]
    return [name for name in usual[0] if all(name in own for own in usual)]


def _segmenter(source: Path, model: str | None, device: str) -> GraphSegmenter:
    from ..mesh import MeshSegmenter
    from ..mesh.files import has_faces
    from ..segment.graph_segmenter import GraphSegmenter
    from ..segment.model_file import domain_of

    kind = MeshSegmenter if has_faces(source) else GraphSegmenter
    if model is None:
        return kind(device=device)
    if (domain := domain_of(Path(model))) in _INPUTS and domain != kind._kind.domain:
        raise ValueError(f"{model} was trained on {_INPUTS[domain]}, unlike {source}")
    return kind.load(model, device)


def _graph(
    file: CloudFile | MeshFile, segmenter: GraphSegmenter, fields: Sequence[str] | None
) -> tuple[Data, Data]:
    """The file's points or triangles, and their graph as the segmenter expects it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        both = _transformed(file, segmenter, fields)
    for warning in caught:
        tell(f"warning: {file.path}: {warning.message}")
    return both


def _transformed(
    file: CloudFile | MeshFile, segmenter: GraphSegmenter, fields: Sequence[str] | None
) -> tuple[Data, Data]:
    from ..mesh import FaceGraph, MeshFile
    from ..points import PointGraph
    from ..points.files import COLOURS, INTENSITY

    if isinstance(file, MeshFile):
        return (data := file.data()), FaceGraph()(data)
    if segmenter.model is None:
        return (data := file.data(fields)), PointGraph()(data)
    config = segmenter.model.config
    if not config.neighbors:
        raise ValueError("the model was not trained on point clouds")
    if fields is None and not all(fields := config.fields):  # it was fitted to tensors
        usual = {len(names): names for names in (COLOURS, INTENSITY)}
        if (fields := usual.get(len(config.fields))) is None:
            raise ValueError(f"the model reads {len(config.fields)} fields: name them in --fields")
    return (data := file.data(fields)), PointGraph(config.neighbors)(data)
