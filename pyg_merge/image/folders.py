"""Finding the files of a data set, and naming results so that none replaces another file."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..segment.atomic import Contents, holds, write_atomically
from .containers import is_zarr
from .files import IMAGE_SUFFIXES, LABEL_SUFFIXES, OVERLAY_SUFFIX
from .sources import Location


def list_files(
    name: str | Path, suffixes: Sequence[str] = IMAGE_SUFFIXES, maps: bool = False
) -> list[Location]:
    """One file, or a folder's files with these suffixes, in order of name.

    Hidden files and overlays are left out, and so are our own boundary maps. But if `maps` are
    wanted and there are such, only they count. An array's name applies to each file.
    """
    folder, key = location = Location.of(name)
    if not is_folder(location):
        return [location]
    files = [
        Location(path, key)
        for path in sorted(Path(folder).iterdir())
        if path.suffix.lower() in suffixes
        and not (path.name.startswith(".") or path.name.endswith(OVERLAY_SUFFIX))
        and not is_folder(Location(path))
    ]
    ours = [file for file in files if file.stem.endswith(".boundaries")]
    files = ours if maps and ours else sorted(set(files) - set(ours))
    if not files:
        raise ValueError(f"{folder} has no files that end in {', '.join(suffixes)}")
    return files


def is_folder(location: Location) -> bool:
    """Whether it holds inputs. A Zarr store is a single input."""
    return location.kind != "zarr" and Path(location.path).is_dir()


def _fold(name: str) -> str:
    """A name as a file system that ignores case and Unicode form compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def _stem(location: Location) -> str:
    return _fold(location.stem).removesuffix(".boundaries").removesuffix(".ome")


def partners(
    files: Sequence[Location], name: str | Path, role: str, suffixes: Sequence[str] = LABEL_SUFFIXES
) -> list[Location]:
    """For each file, that of the same stem in a folder, which may be the files' own.

    A lone file may have any name, and one mask serves all.
    """
    found = list_files(name, suffixes, role == "boundaries")
    if not is_folder(Location.of(name)):
        if len(files) > 1 and role != "mask":
            raise ValueError(
                f"{name} serves only one file, so the others have no {role} file: give a folder"
            )
        return found * len(files)
    groups, namesakes, paired = defaultdict(list), defaultdict(list), []
    for location in found:
        groups[_stem(location)].append(location)
    for file in files:
        namesakes[_stem(file)].append(file)
        if not (group := groups[_stem(file)]):
            raise ValueError(f"{file} has no {role} file of the same name in {name}")
        if len(group) > 1:
            group = [other for other in group if not _is_same(file, other)] or group
        for same in (namesakes[_stem(file)], group):
            if len(same) > 1:
                raise ValueError(f"{same[0]} and {same[1]} have the same name: keep one of them")
        paired.append(group[0])
    return paired


def label_files(images: Sequence[Location], labels: str | Path) -> list[Location]:
    truths = partners(images, labels, "label")
    for image, truth in zip(images, truths, strict=True):
        if _is_same(image, truth):
            raise ValueError(
                f"{image} cannot be its own labels: use two folders, or name two arrays"
            )
    return truths


def _is_same(one: Location, other: Location) -> bool:
    local = isinstance(one.path, Path) and isinstance(other.path, Path)
    return local and one.key == other.key and Path(one.path).samefile(other.path)


def _identity(path: Path) -> tuple[int, int]:
    """What an existing file is, under whatever name or link."""
    status = path.stat()
    return status.st_dev, status.st_ino


class Destinations:
    """Guards a run's inputs, its own results and, unless told to overwrite, all existing files."""

    def __init__(self, inputs: Iterable[Location], overwrite: bool) -> None:
        paths = {x.path.resolve() for x in inputs if isinstance(x.path, Path) and x.path.exists()}
        # A Zarr result is a folder, which must not hold an input either.
        self._inputs = set(map(_identity, {place for x in paths for place in (x, *x.parents)}))
        self._sources: dict[str, Location] = {}
        self._overwrite = overwrite

    def claim(self, path: Path, source: Location) -> None:
        """Reserve `path` for a result made from `source`."""
        if path.exists() and _identity(path) in self._inputs:
            raise ValueError(f"{path} is an input, and will not be replaced: choose another --out")
        if (first := self._sources.setdefault(_fold(path.name), source)) != source:
            raise ValueError(f"{path} is the result for {first}: rename one of the two images")

    def check_free(self, path: Path, contents: Contents | None = None) -> None:
        """Refuse to replace an existing file, unless with the `contents` that it already has."""
        if path.is_dir() and not is_zarr(path):
            raise ValueError(f"{path} is a folder, and will not be replaced")
        if path.exists() and not self._overwrite and not holds(path, contents):
            raise ValueError(f"{path} exists: pass --overwrite to replace it")

    def write(self, results: Mapping[Path, Contents]) -> None:
        """Write all of one image's results, or none if any is in another file's way."""
        for path, contents in results.items():
            self.check_free(path, contents)
        for path, contents in results.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, contents)
