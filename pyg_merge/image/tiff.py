"""Which pages of a TIFF are its image, and reading a stack or a large one in parts."""

from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ..segment.extras import import_extra
from .arrays import Alpha

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".svs")

_LOSSLESS_CODECS = ("NONE", "LZW", "DEFLATE", "ADOBE_DEFLATE", "PACKBITS", "ZSTD", "LZMA", "PNG")
_SLIDES = ("svs", "ndpi", "scn", "qpi", "bif", "philips")  # their other series are previews
_ALONE: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}  # these would open other files


def open_tiff(path: Path) -> tuple[tifffile.TiffFile, tifffile.TiffPageSeries]:
    """The open file, and the one series of its own pages. Thumbnails and masks are no pages."""
    with tifffile.TiffFile(path, **_ALONE) as file:
        omexml = _own_planes(file.ome_metadata, path.name)
    for options in (_ALONE, _ALONE | {"is_shaped": False}):  # for pages appended one by one
        file = tifffile.TiffFile(path, omexml=omexml, **options)
        try:
            parts = [s for s in file.series if not _is_preview(s.keyframe)]
            if not parts:
                raise ValueError("it is truncated, or holds no image")
            if len(parts) == 1 or parts[0].kind in _SLIDES:
                return file, parts[0]
        except BaseException:
            file.close()
            raise
        file.close()
    raise ValueError("it is a stack of several images or sizes: save each as its own file")


def stated_axes(series: tifffile.TiffPageSeries) -> str | None:
    """As `Stack` has them, if the file names them all."""
    axes = series.axes.replace("S", "C")
    axes = "".join(
        "-" if n == 1 and a not in "YX" else a for a, n in zip(axes, series.shape, strict=True)
    )
    return axes if set(axes) <= set("TZYXC-") and axes.count("C") <= 1 else None


def stated_alpha(series: tifffile.TiffPageSeries) -> Alpha:
    page = series.keyframe
    extra, rgba = page.extrasamples[-1:], is_colour(page) and page.samplesperpixel == 4
    if extra not in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
        return "unstated" if rgba and not extra else "no"
    if not (rgba and extra == (EXTRASAMPLE.UNASSALPHA,) and is_saved_array(series)):
        return "yes"
    if series.axes[-1] != "X":
        return "by default"
    return "unstated" if "S" in series.axes else "no"


def is_saved_array(series: tifffile.TiffPageSeries) -> bool:
    """Whether tifffile wrote it, which takes any axis of three or four for RGB or RGBA."""
    return series.kind == "shaped" or series.keyframe.software == "tifffile.py"


def is_lossy(page: Any) -> bool:
    codec = COMPRESSION(page.compression).name
    return codec not in _LOSSLESS_CODECS and not codec.startswith("CCITT")


def is_colour(page: Any) -> bool:
    jpeg = "JPEG" in COMPRESSION(page.compression).name
    return page.photometric == PHOTOMETRIC.RGB or (page.photometric == PHOTOMETRIC.YCBCR and jpeg)


def is_plain(file: tifffile.TiffFile, page: Any) -> bool:
    """Whether any part of it can be understood without the rest."""
    masks = Path(f"{file.filehandle.path}.msk").exists() or any(
        s.keyframe.is_mask for s in file.series
    )
    opacity = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) or (
        page.samplesperpixel != 4 and EXTRASAMPLE.UNASSALPHA in page.extrasamples
    )
    kind = is_colour(page) or page.photometric <= PHOTOMETRIC.PALETTE
    turned = page.tags.valueof("Orientation", 1) != 1
    return kind and not (masks or opacity or turned or page.compression == COMPRESSION.LERC)


def no_data(values: NDArray[Any], declared: str | None, bands: int | tuple[()]) -> Any:
    """Where GDAL's no-data value stands. In only some `bands`, 0 or 255 is a mere colour."""
    if declared is None:
        return False
    value = float(declared)
    with np.errstate(over="ignore"):  # the text may be a rounded form of a float's limit
        same = values == (values.dtype.type(value) if values.dtype.kind == "f" else value)
        same |= abs(value) > 1e38 and np.abs(values) > 1e38
    return same.all(axis=bands, keepdims=True) if value in (0, 255) else same


def read_part(path: Path, index: Any) -> NDArray[Any]:
    """Stored values. Only what is compressed or scattered, and read in parts, needs Zarr."""
    if index is ...:
        file, series = open_tiff(path)
        with file:
            return series.asarray()
    return np.array(_parts(path, path.stat().st_mtime_ns)()[index])


@lru_cache(8)
def _parts(path: Path, version: int) -> Any:
    file, series = open_tiff(path)
    if (offset := series.dataoffset) is not None:
        file.close()
        dtype = series.dtype.newbyteorder(file.byteorder)
        return lambda: np.memmap(path, dtype, "r", offset, series.shape)  # unmapped after each read
    array = import_extra("zarr", "volumes").open(series.aszarr(level=0), mode="r")
    return lambda: array


def _is_preview(page: Any) -> bool:
    return page.is_reduced or page.is_mask or page.is_subifd


def _own_planes(xml: str | None, name: str) -> str | None:
    """If OME-XML describes a set of files, that of this file's planes alone."""
    if xml is None or "FileName" not in xml:
        return None
    root = ElementTree.fromstring(xml)
    files = [(e.text, e.get("FileName")) for e in root.iterfind(".//{*}UUID")]
    own = next((f for f in files if f[0] == root.get("UUID")), None)
    own = own or next((f for f in files if f[1] == name), None)
    if len(set(files)) < 2 or own is None:
        return None
    for image in root.findall("{*}Image"):
        for pixels in image.findall("{*}Pixels"):
            if not _keep_planes(pixels, own):
                root.remove(image)
    return ElementTree.tostring(root, "unicode")


def _keep_planes(pixels: Any, own: tuple[Any, Any]) -> bool:
    order, channel = pixels.get("DimensionOrder")[:1:-1], pixels.find("{*}Channel")
    samples = {"C": 1 if channel is None else int(channel.get("SamplesPerPixel", 1))}
    sizes = [int(pixels.get(f"Size{axis}")) // samples.get(axis, 1) for axis in order]
    planes = {}
    for data in pixels.findall("{*}TiffData"):
        pixels.remove(data)
        if (file := data.find("{*}UUID")) is None or (file.text, file.get("FileName")) == own:
            first = np.ravel_multi_index([int(data.get(f"First{a}", 0)) for a in order], sizes)
            for k in range(int(data.get("PlaneCount", 1))):
                planes[int(data.get("IFD", 0)) + k] = np.unravel_index(first + k, sizes)
    used = [sorted(set(places)) for places in zip(*planes.values(), strict=True)]
    for axis, places in zip(order, used, strict=False):
        pixels.set(f"Size{axis}", str(len(places) * samples.get(axis, 1)))
    for page, place in planes.items():
        firsts = {f"First{a}": str(u.index(k)) for a, u, k in zip(order, used, place, strict=True)}
        ElementTree.SubElement(pixels, "TiffData", firsts, IFD=str(page), PlaneCount="1")
    return bool(planes)
