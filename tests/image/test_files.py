import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from pyg_merge.image import files
from pyg_merge.image.files import read_image, read_labels

IDS = np.arange(35).reshape(5, 7) // 3
COLOURS = np.random.default_rng(0).integers(0, 256, (12, 3), dtype=np.uint8)
RGB = COLOURS[IDS]
GREY = (IDS * 20).astype(np.uint8)


def with_palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(colours.tobytes())
    return picture


def pillow(picture, **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    return lambda path: picture.save(path, **options)


def tiff(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def npy(array):
    return lambda path: np.save(path, array)


DEEP = RGB.astype(np.uint16) * 250
MANY = np.random.default_rng(1).random((6, 7, 5), dtype=np.float32)
IMAGES = {
    "rgb.png": (pillow(RGB), RGB),
    "写真 é.PNG": (pillow(RGB), RGB),
    "rgb.bmp": (pillow(RGB), RGB),
    "rgb.webp": (pillow(RGB, lossless=True), RGB),
    "opaque.png": (pillow(Image.fromarray(RGB).convert("RGBA")), RGB),
    "palette.png": (pillow(with_palette(IDS, COLOURS)), RGB),
    "palette.gif": (pillow(with_palette(IDS, COLOURS)), RGB),
    "palette.tif": (pillow(with_palette(IDS, COLOURS)), RGB),
    "cmyk.tif": (pillow(Image.fromarray(RGB).convert("CMYK")), RGB),
    "lzw.TIFF": (pillow(RGB, compression="tiff_lzw"), RGB),
    "grey.png": (pillow(GREY), GREY),
    "grey-alpha.tif": (pillow(Image.fromarray(GREY).convert("LA")), GREY[..., None].repeat(3, 2)),
    "inverted.tif": (tiff(255 - GREY, photometric="miniswhite"), GREY),
    "deep.png": (pillow(DEEP[..., 0]), DEEP[..., 0]),
    "deep-rgb.png": (lambda path: pytest.importorskip("imagecodecs").imwrite(path, DEEP), DEEP),
    "row.tif": (tiff(RGB[:1]), RGB[:1]),
    "dot.tif": (tiff(GREY[:1, :1]), GREY[:1, :1]),
    "deep.tif": (tiff(DEEP, byteorder=">"), DEEP),
    "planar.tif": (tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB),
    "float.tif": (tiff(MANY[..., 0]), MANY[..., 0]),
    "channels-last.tif": (tiff(MANY), MANY),
    "channels-first.tif": (tiff(MANY.transpose(2, 0, 1)), MANY),
    "imagej.tif": (tiff(MANY.transpose(2, 0, 1), imagej=True), MANY),
    "array.npy": (npy(MANY), MANY),
}


@pytest.mark.parametrize("name", IMAGES)
def test_images_are_read_as_saved(tmp_path, name):
    write, expected = IMAGES[name]
    write(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.atleast_3d(expected))


def test_hidden_colours_do_not_show(tmp_path):
    Image.fromarray(np.dstack([RGB, np.uint8(255) * (IDS > 3)])).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), np.where(IDS[..., None] > 3, RGB, 255))


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_are_turned_as_a_viewer_turns_them(tmp_path, suffix, orientation):
    flipped = GREY[:, ::-1]
    stored = [GREY, flipped, np.rot90(GREY, 2), GREY[::-1]]
    stored += [GREY.T, np.rot90(GREY), np.rot90(GREY, 2).T, np.rot90(GREY, -1)]
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    quality = {"quality": 100} if suffix == "jpg" else {}
    Image.fromarray(stored[orientation - 1]).save(path, exif=exif, **quality)
    np.testing.assert_allclose(read_image(path)[..., 0].astype(int), GREY, atol=2)
    if suffix != "jpg":
        assert np.array_equal(read_labels(path), GREY)


PACKED = RGB.astype(int) @ [65536, 256, 1]
LABELS = {
    "8.png": (pillow(GREY), GREY),
    "1.png": (pillow(IDS > 4), 255 * (IDS > 4)),
    "16.png": (pillow((IDS * 5000).astype(np.uint16)), IDS * 5000),
    "palette.png": (pillow(with_palette(IDS, COLOURS)), IDS),
    "optimised.png": (pillow(with_palette(IDS, np.unique(GREY).repeat(3))), GREY),
    "grey-as-rgb.png": (pillow(GREY[..., None].repeat(3, 2)), GREY),
    "colour.png": (pillow(RGB), PACKED),
    "colour.tif": (tiff(RGB), PACKED),
    "layer.png": (
        pillow(np.dstack([RGB, np.uint8(255) * (IDS > 3)])),
        np.where(IDS > 3, PACKED, -1),
    ),
    "32.tif": (tiff((IDS * 10**6).astype(np.int32), compression="lzw"), IDS * 10**6),
    "float.tif": (tiff(IDS.astype(np.float32)), IDS),
    "pages.tif": (tiff(np.stack([IDS, IDS // 2])), [IDS, IDS // 2]),
    "ids.npy": (npy(IDS - 1), IDS - 1),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_are_read_as_saved(tmp_path, name):
    write, expected = LABELS[name]
    write(tmp_path / name)
    np.testing.assert_array_equal(read_labels(tmp_path / name), expected)


def test_bsds_files_give_every_annotator(tmp_path):
    cells = np.empty((1, 2), dtype=object)
    cells[0] = [{"Segmentation": ids, "Boundaries": ids > 0} for ids in (IDS, IDS // 2)]
    savemat(tmp_path / "a.mat", {"groundTruth": cells})
    assert np.array_equal(read_labels(tmp_path / "a.mat"), [IDS, IDS // 2])


@pytest.mark.parametrize(
    ("read", "name", "write", "cause"),
    [
        (read_labels, "a.jpg", pillow(GREY), "lossy"),
        (read_labels, "a.npy", npy(IDS / 2), "whole numbers"),
        (read_labels, "a.mat", lambda path: savemat(path, {"x": IDS}), "groundTruth"),
        (read_labels, "a.npy", npy(np.array([{}])), "pickle"),
        (read_image, "a.npy", npy(GREY * np.nan), "NaN"),
        (read_image, "a.tif", tiff(MANY, imagej=True, metadata={"axes": "ZYX"}), "stack"),
        (
            read_image,
            "a.gif",
            pillow(RGB, save_all=True, append_images=[Image.fromarray(GREY)]),
            "frames",
        ),
        (read_image, "a.png", lambda path: path.write_text("text"), "identify"),
    ],
)
def test_unusable_files_are_named_with_the_cause(tmp_path, read, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "npy"])
def test_truncated_images_are_refused(tmp_path, photo, suffix):
    path = tmp_path / f"a.{suffix}"
    (npy if suffix == "npy" else pillow)(photo)(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(ValueError, match=f"cannot read .*a.{suffix}"):
        read_image(path)


@pytest.mark.parametrize("side", [9_000, 50_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    contents = bytearray(files.encode_picture(RGB))
    contents[16:24] = struct.pack(">II", side, side)
    contents[29:33] = struct.pack(">I", zlib.crc32(contents[12:29]))
    (tmp_path / "a.png").write_bytes(contents)
    with pytest.raises(ValueError, match="limit of 80,000,000 pixels"):
        read_image(tmp_path / "a.png")


def test_many_segments_are_never_wrapped():
    labels = np.arange(70_000, dtype=np.int32).reshape(700, 100)
    for kind, read in (("npy", np.load), ("tif", tifffile.imread)):
        assert np.array_equal(read(io.BytesIO(files.encode_labels(labels, kind))), labels)
    most = labels.clip(max=65_535)
    assert np.array_equal(Image.open(io.BytesIO(files.encode_labels(most, "png"))), most)
    with pytest.raises(ValueError, match="70,000 segments do not fit"):
        files.encode_labels(labels, "png")


def test_an_overlay_changes_only_the_boundaries():
    labels = np.tile(np.arange(7) // 4, (5, 1))
    changed = (files.draw_boundaries(RGB, labels) != RGB).any(2)
    assert (changed == np.isin(np.arange(7), [3, 4])).all()
