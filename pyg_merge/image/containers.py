"""Arrays in HDF5 files and Zarr stores: finding them, their axes and their scale, and writing."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..segment.extras import import_extra
from .placement import MICRONS, Placement, ratio

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")

_UNITS = {"picometer": "pm", "angstrom": "Å", "nanometer": "nm", "micrometer": "µm"}
_UNITS |= {"millimeter": "mm", "centimeter": "cm", "meter": "m", "kilometer": "km"}
_UNITS |= {"nanosecond": "ns", "microsecond": "µs", "millisecond": "ms", "second": "s"}
_UNITS |= {"minute": "min", "hour": "h", "day": "d"}
_UNIT_NAMES: dict[str | None, Any] = {symbol: {"unit": name} for name, symbol in _UNITS.items()}
CHUNK = {2: 1024, 3: 128}


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_hdf5(path: Path, key: str | None) -> tuple[Path, str, Any, Any, str | None, Placement]:
    """The array that is named, or the only one: its file, name, shape, dtype, axes and placement.

    A name may be a link, also into another file.
    """
    h5py = import_extra("h5py", "volumes")
    with h5py.File(path, "r") as file:
        array: Any = file.get(key or "/")
        if not _is_image(array):
            names: list[str] = []
            file.visititems(lambda name, x: names.append(name) if _is_image(x) else None)
            array = file[_choose(names, key, path)]
        labels = [dimension.label for dimension in array.dims]
        axes = _stated_axes(array.attrs, labels, array.ndim)
        place = Path(array.file.filename).absolute(), array.name.strip("/")
        return *place, array.shape, array.dtype, axes, _stated_scale(array.attrs, axes)


def read_hdf5(path: Path, key: str, index: Any) -> NDArray[Any]:
    h5py = import_extra("h5py", "volumes")
    with h5py.File(path, "r") as file:
        settings = file[key].id.get_create_plist()
        filters = (settings.get_filter(k)[0] for k in range(settings.get_nfilters()))
        if not all(map(h5py.h5z.filter_avail, filters)):
            import_extra("hdf5plugin", None)  # which adds Blosc, Zstandard, LZ4 and others
        return file[key][index]


def open_zarr(store: str | Path, key: str | None) -> tuple[Any, str | None, Placement]:
    """An array, the finest level of an OME-Zarr image, or the only array of a group."""
    zarr = import_extra("zarr", "volumes")

    def find(path: str | None) -> Any:
        with suppress(OSError):  # over HTTP, what is absent may be forbidden
            return zarr.open(store, path=path, mode="r")
        return None

    found = node = find(key)
    if not (isinstance(node, zarr.Array) or _multiscale(node)):
        node, members = zarr.open(store, mode="r") if found is None else found, []
        if isinstance(node, zarr.Group):
            with warnings.catch_warnings():  # about other files, such as bioformats2raw's XML
                warnings.filterwarnings("ignore", "Object at .* is not recognized")
                members = [x for _, x in node.members(max_depth=None)]
        images = [x for x in members if _multiscale(x)] or filter(_is_image, members)
        node = find(_choose(sorted(x.path for x in images), key if found is None else None, store))
    if image := _multiscale(node):
        return node[image["datasets"][0]["path"]], *_ome_placement(image, image["datasets"][0])
    for parent in PurePosixPath(node.path).parents:  # it may be a level
        image = _multiscale(find("/".join(parent.parts)))
        for level in image.get("datasets", ()):
            if parent / level["path"] == PurePosixPath(node.path):
                return node, *_ome_placement(image, level)
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    axes = _stated_axes(node.attrs, names or (), node.ndim)
    return node, axes, _stated_scale(node.attrs, axes)


def encode_hdf5(values: NDArray[Any], axes: str, placement: Placement, name: str) -> bytes:
    with import_extra("h5py", "volumes").File(contents := io.BytesIO(), "w") as file:
        array = file.create_dataset(name, data=values, compression="gzip", compression_opts=1)
        for dimension, axis in zip(array.dims, axes, strict=True):
            dimension.label = axis.lower()
        sizes, unit = placement.voxel
        space = [axis for axis in axes if axis != "T"]
        if unit in MICRONS and all(axis in sizes for axis in space):
            array.attrs["element_size_um"] = [sizes[axis] * MICRONS[unit] for axis in space]
        elif all(axis in sizes for axis in space):
            array.attrs["voxel_size"] = [sizes[axis] for axis in space]
    return contents.getvalue()


def encode_zarr(values: NDArray[Any], axes: str, placement: Placement) -> dict[str, bytes]:
    """The files of an OME-Zarr image, whose axes have a fixed order."""
    order, files = "".join(axis for axis in "TZYX" if axis in axes), {}  # type: ignore[var-annotated]
    values = values.transpose([axes.index(axis) for axis in order])
    store = import_extra("zarr", "volumes").storage.MemoryStore(files)
    create_ome_zarr(store, values.shape, values.dtype, order, placement)[...] = values
    return {name: contents.to_bytes() for name, contents in files.items()}


def create_ome_zarr(
    store: Any, shape: Sequence[int], dtype: Any, axes: str, placement: Placement
) -> Any:
    """The one level of a new OME-Zarr 0.5 image, which is a label image if it holds integers."""
    zarr, (sizes, unit) = import_extra("zarr", "volumes"), placement.voxel
    described = [
        {"name": "t", "type": "time"} | _UNIT_NAMES.get(placement.time_unit, {})
        if a == "T"
        else {"name": a.lower(), "type": "space"} | _UNIT_NAMES.get(unit, {})
        for a in axes
    ]
    steps = [{"type": "scale", "scale": [float(sizes.get(axis, 1)) for axis in axes]}]
    if placement.origin:
        steps += [
            {"type": "translation", "translation": [placement.origin.get(a, 0.0) for a in axes]}
        ]
    level = {"path": "0", "coordinateTransformations": steps}
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [{"name": "labels", "axes": described, "datasets": [level]}],
    }
    ome |= {"image-label": {}} if np.dtype(dtype).kind in "iu" else {}
    side = CHUNK[2 + (dict(zip(axes, shape, strict=True)).get("Z", 1) > 1)]
    chunks = [1 if axis == "T" else min(side, n) for axis, n in zip(axes, shape, strict=True)]
    array = zarr.create_array(
        store, name="0", shape=shape, dtype=dtype, chunks=chunks, dimension_names=list(axes.lower())
    )
    zarr.open_group(store, mode="r+").update_attributes({"ome": ome})
    return array


def _is_image(node: Any) -> bool:
    return getattr(node, "ndim", 0) > 1


def _choose(names: list[str], key: str | None, path: Any) -> str:
    if key is None and len(names) == 1:
        return names[0]
    if not names:
        raise ValueError("it holds no image")
    listed = ", ".join(names[:12]) + ", …" * (len(names) > 12)
    problem = "name one of its arrays" if key is None else f"it has no array {key!r}: name one"
    raise ValueError(f"{problem} ({listed}), as in {path}:{names[0]}")


def _stated_axes(attributes: Mapping[str, Any], names: Sequence[Any], rank: int) -> str | None:
    """From the array's own names for them, or from those of ilastik or an `axes` attribute."""
    if "axistags" in attributes:
        names = [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    elif not any(names):
        given = attributes.get("axes", attributes.get("axis_names", ()))
        names = given.decode() if isinstance(given, bytes) else given
        names = names if np.iterable(names) else ()
    words = {"time": "t", "channel": "c", "channels": "c", "band": "c", "c^": "c"}
    names = [name.decode() if isinstance(name, bytes) else str(name) for name in names]
    axes = "".join(words.get(name.lower(), name) for name in names).upper()
    return axes if len(axes) == rank and set("YX") <= set(axes) <= set("TZYXC") else None


def _stated_scale(attributes: Mapping[str, Any], axes: str | None) -> Placement:
    for name, unit in (("element_size_um", "µm"), ("voxel_size", None), ("resolution", None)):
        sizes = np.asarray(attributes.get(name, ()))
        if sizes.dtype.kind in "iuf" and sizes.shape in ((2,), (3,)) and sizes.min() > 0:
            space = [axis for axis in axes or "" if axis in "ZYX"]
            space = space if len(space) == len(sizes) else list("ZYX"[-len(sizes) :])
            return Placement.of_voxel(dict(zip(space, sizes.tolist(), strict=True)), unit)
    return Placement()


def _multiscale(node: Any) -> dict[str, Any]:
    """A group's OME-Zarr image, or nothing. Version 0.5 has it under `ome`."""
    attributes = getattr(node, "attrs", {})
    images = attributes.get("ome", attributes).get("multiscales")
    return images[0] if images else {}


def _ome_placement(image: dict[str, Any], level: dict[str, Any]) -> tuple[str | None, Placement]:
    given = [{"name": x} if isinstance(x, str) else x for x in image.get("axes", "tczyx")]
    kinds = {"time": "T", "channel": "C"}
    axes = "".join(kinds.get(axis.get("type", ""), axis["name"].upper()) for axis in given)
    if len(axes) != len(given) or not set(axes) <= set("TZYXC"):
        return None, Placement()
    scale, origin = np.ones(len(axes)), np.zeros(len(axes))
    for part in (level, image):
        for step in part.get("coordinateTransformations", ()):
            factor = step.get("scale", 1)
            scale, origin = scale * factor, origin * factor + step.get("translation", 0)
    units = {a: _UNITS.get(axis.get("unit", "")) for a, axis in zip(axes, given, strict=True)}
    factors = np.array([ratio(own, units.get("X")) for own in units.values()])
    sizes, origins = (dict(zip(axes, (x * factors).tolist(), strict=True)) for x in (scale, origin))
    if sizes.get("T") == 1 and not units["T"]:
        del sizes["T"]
    placement = Placement.of_voxel(sizes, units.get("X"), units.get("T"))
    if not any(units.values()) and (scale == 1).all():  # which stands for an unknown scale
        placement = Placement()
    return axes, placement._replace(origin=origins if origin.any() else None)
