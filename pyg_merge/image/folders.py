"""Finding the files of a data set, and naming results so that none replaces another file."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..segment.atomic import write_atomically
from .files import IMAGE_SUFFIXES, LABEL_SUFFIXES, OVERLAY_SUFFIX, read_image, read_labels


def list_files(folder: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The files with these suffixes, in order of name. Hidden files and overlays are left out."""
    files = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in suffixes
        and not (path.name.startswith(".") or path.name.endswith(OVERLAY_SUFFIX) or path.is_dir())
    )
    if not files:
        raise ValueError(f"{folder} has no files that end in {', '.join(suffixes)}")
    return files


def _fold(name: str) -> str:
    """A name as a file system that ignores case and Unicode form compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def _group_by_stem(paths: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[_fold(path.stem).removesuffix(".ome")].append(path)
    return groups


def pair_files(images: Path, labels: Path) -> list[tuple[Path, Path]]:
    """Each image in one folder, with the label file of the same stem in another."""
    label_files = _group_by_stem(list_files(labels, LABEL_SUFFIXES))
    pairs = []
    for stem, namesakes in _group_by_stem(list_files(images)).items():
        if stem not in label_files:
            raise ValueError(f"{namesakes[0]} has no label file of the same name in {labels}")
        for files in (namesakes, label_files[stem]):
            if len(files) > 1:
                raise ValueError(f"{files[0]} and {files[1]} have the same name: keep one of them")
        if namesakes[0].samefile(label_files[stem][0]):
            raise ValueError(f"{namesakes[0]} cannot be its own labels: use two folders")
        pairs.append((namesakes[0], label_files[stem][0]))
    return pairs


def read_pair(image_file: Path, label_file: Path) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """An image and its labels, which must be of one size."""
    image, labels = read_image(image_file), read_labels(label_file)
    if labels.shape[-2:] != image.shape[:2]:
        raise ValueError(
            f"{label_file} has shape {list(labels.shape)}, "
            f"but {image_file} has {list(image.shape[:2])}"
        )
    return image, labels


def _identity(path: Path) -> tuple[int, int]:
    """What an existing file is, under whatever name or link."""
    status = path.stat()
    return status.st_dev, status.st_ino


class Destinations:
    """Guards a run's inputs, its own results and, unless told to overwrite, all existing files."""

    def __init__(self, inputs: Iterable[Path], overwrite: bool) -> None:
        self._inputs = {_identity(path) for path in inputs if path.exists()}
        self._sources: dict[str, Path] = {}
        self._overwrite = overwrite

    def claim(self, path: Path, source: Path) -> None:
        """Reserve `path` for a result made from `source`."""
        if path.exists() and _identity(path) in self._inputs:
            raise ValueError(f"{path} is an input, and will not be replaced: choose another --out")
        if (first := self._sources.setdefault(_fold(path.name), source)) != source:
            raise ValueError(f"{path} is the result for {first}: rename one of the two images")

    def check_free(self, path: Path, contents: bytes | None = None) -> None:
        """Refuse to replace an existing file, unless with the `contents` that it already has."""
        if path.exists() and not self._overwrite and path.read_bytes() != contents:
            raise ValueError(f"{path} exists: pass --overwrite to replace it")

    def write(self, results: dict[Path, bytes]) -> None:
        """Write all of one image's results, or none if any is in another file's way."""
        for path, contents in results.items():
            self.check_free(path, contents)
        for path, contents in results.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, contents)
