import io
import struct
import tracemalloc
import zlib

import imagecodecs
import netpbmfile
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from scipy.io import savemat

from pyg_merge.image import files
from pyg_merge.image.files import read_image, read_labels
from pyg_merge.image.overlay import draw_boundaries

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


def tiff_parts(*parts):
    """Pages written one at a time, each an array and its options."""

    def write(path):
        with tifffile.TiffWriter(path) as file:
            for array, options in parts:
                file.write(array, **options)

    return write


def pages(*arrays):
    first, *rest = map(Image.fromarray, arrays)
    return pillow(first, save_all=True, append_images=rest)


def deep_png(*planes):
    return lambda path: imagecodecs.imwrite(path, np.dstack(planes).astype(np.uint16))


def npy(array):
    return lambda path: np.save(path, array)


def one_bit_palette(path):
    colours = (320, "H", 6, COLOURS[:2].T.ravel() * np.uint16(257), True)
    tifffile.imwrite(path, IDS > 4, photometric="minisblack", extratags=[(321, *colours[1:])])
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags[262].overwrite(3)
        file.filehandle.seek(file.pages[0].tags[321].offset)
        file.filehandle.write(struct.pack("<H", 320))


DEEP = RGB.astype(np.uint16) * 250
MANY = np.random.default_rng(1).random((6, 7, 5), dtype=np.float32)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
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
    "profile.png": (pillow(RGB, icc_profile=PROFILE), RGB),
    "bad-exif.png": (pillow(RGB, exif=b"Exif\0\0unreadable"), RGB),
    "thumbnail.tif": (tiff_parts((RGB, {}), (RGB[::3, ::3], {"subfiletype": 1})), RGB),
    "grey-alpha.tif": (pillow(Image.fromarray(GREY).convert("LA")), GREY),
    "deep-grey-alpha.png": (deep_png(GREY, 65535 + 0 * IDS), GREY),
    "deep-inverted.tif": (tiff(65535 - DEEP[..., 0], photometric="miniswhite"), DEEP[..., 0]),
    "float-inverted.tif": (tiff(MANY[..., 0], photometric="miniswhite"), -MANY[..., 0]),
    "bilevel.tif": (tiff(IDS > 4, photometric="miniswhite"), 255 * (IDS <= 4)),
    "four-bands.tif": (tiff(MANY[..., :4], photometric="rgb"), MANY[..., :4]),
    "inverted.tif": (tiff(255 - GREY, photometric="miniswhite"), GREY),
    "deep.png": (pillow(DEEP[..., 0]), DEEP[..., 0]),
    "deep-rgb.png": (deep_png(DEEP), DEEP),
    "row.tif": (tiff(RGB[:1]), RGB[:1]),
    "dot.tif": (tiff(GREY[:1, :1]), GREY[:1, :1]),
    "deep.tif": (tiff(DEEP, byteorder=">"), DEEP),
    "planar.tif": (tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB),
    "float.tif": (tiff(MANY[..., 0]), MANY[..., 0]),
    "channels-last.tif": (tiff(MANY), MANY),
    "channels-first.tif": (
        tiff(MANY.transpose(2, 0, 1)[:2], metadata={"axes": "CYX"}),
        MANY[..., :2],
    ),
    "imagej.tif": (tiff(MANY.transpose(2, 0, 1), imagej=True), MANY),
    "channels.ome.tif": (tiff(MANY.transpose(2, 0, 1), metadata={"axes": "CYX"}), MANY),
    "array.npy": (npy(MANY), MANY),
    "8-bit-map.tif": (
        tiff(IDS.astype("u1"), colormap=np.resize(COLOURS, (256, 3)).T.astype("u2")),
        RGB,
    ),
    "16-bit-map.tif": (
        tiff(IDS.astype("u1"), colormap=np.resize(COLOURS, (256, 3)).T * np.uint16(250)),
        DEEP,
    ),
    "1-bit-map.tif": (lambda path: one_bit_palette(path), COLOURS[(IDS > 4) * 1]),
    "deep.ppm": (lambda path: netpbmfile.imwrite(path, DEEP), DEEP),
    "deep.avif": (
        lambda path: imagecodecs.imwrite(path, DEEP >> 6, level=100, bitspersample=10),
        DEEP >> 6,
    ),
}


@pytest.mark.parametrize("name", IMAGES)
def test_images_are_read_as_saved(tmp_path, name):
    write, expected = IMAGES[name]
    write(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.atleast_3d(expected))


OPACITY = (IDS[..., None] * 23).astype(np.uint8)
LAYER = np.dstack([RGB, OPACITY])
FADED = (RGB * (OPACITY / 255)).round().astype(np.uint8)
HIDDEN = IDS == 0
NO_DATA = {"photometric": "minisblack", "planarconfig": "contig"}


def declared(value):
    return {"extratags": [(42113, "s", 0, value, True)]}


def spoilt(array, value):
    return np.where(HIDDEN[..., None], array.dtype.type(value), np.atleast_3d(array))


def raw_png(depth, rows, *chunks):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    bits = np.unpackbits(rows.astype(np.uint8)[..., None], axis=2)[..., -depth:]
    lines = np.pad(np.packbits(bits.reshape(len(rows), -1), axis=1), [(0, 0), (1, 0)])
    header = b"IHDR", struct.pack(">IIBBBBB", *rows.shape[::-1], depth, 0, 0, 0, 0)
    parts = header, *chunks, (b"IDAT", zlib.compress(lines.tobytes())), (b"IEND", b"")
    return lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*p) for p in parts))


SOLID = np.dstack([RGB, np.uint8(255) * ~HIDDEN])
MASKED = {
    "rgba.png": (pillow(LAYER), RGB),
    "rgba.webp": (pillow(LAYER, lossless=True), RGB),
    "rgba.tif": (pillow(SOLID), RGB),
    "faded.tif": (pillow(LAYER), RGB),
    "rgba-array.tif": (tiff(SOLID), RGB),
    "deep.png": (deep_png(LAYER.astype(int) * 257), RGB * np.uint16(257)),
    "palette.png": (pillow(with_palette(IDS, COLOURS), transparency=0), RGB),
    "palette-alpha.png": (pillow(with_palette(IDS, COLOURS), transparency=b"\0\x80"), RGB),
    "palette.gif": (pillow(with_palette(IDS, COLOURS), transparency=0), RGB),
    "key.png": (pillow(RGB, transparency=tuple(COLOURS[0].tolist())), RGB),
    "deep-key.png": (pillow(GREY * np.uint16(257), transparency=0), GREY * np.uint16(257)),
    "4-bit-key.png": (raw_png(4, IDS, (b"tRNS", bytes(2))), IDS * 17),
    "premultiplied.tif": (tiff(np.dstack([FADED, OPACITY]), extrasamples=["assocalpha"]), RGB),
    "grey-alpha.tif": (tiff(LAYER[..., 2:], extrasamples=["unassalpha"], **NO_DATA), RGB[..., 2]),
    "bands.tif": (tiff(spoilt(MANY[:5], -9999), **NO_DATA, **declared("-9999")), MANY[:5]),
    "lowest.tif": (tiff(spoilt(GREY.astype("f"), -3.4028235e38), **declared("-3.40282e+38")), GREY),
    "int16.tif": (tiff(spoilt(GREY.astype("i2"), -32768), **declared("-32768")), GREY),
    "black.tif": (tiff(spoilt(RGB & np.uint8([0, 255, 255]), 0), **declared("0")), RGB * [0, 1, 1]),
    "mask-page.tif": (
        tiff_parts((RGB, {}), (~HIDDEN, {"subfiletype": 4, "photometric": "mask"})),
        RGB,
    ),
}


@pytest.mark.parametrize("name", MASKED)
def test_what_is_not_data_is_masked_and_the_rest_keeps_its_values(tmp_path, name):
    write, expected = MASKED[name]
    write(tmp_path / name)
    image = read_image(tmp_path / name)
    assert np.array_equal(image.mask.any(axis=2), HIDDEN)
    error = np.abs(image.data.astype(float) - np.atleast_3d(expected))[~HIDDEN]
    assert error.max() <= (6 if "premultiplied" in name else 0)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("cmyk.jpg", pillow(Image.fromarray(RGB).convert("CMYK"), quality=100, subsampling=0)),
        (
            "ycbcr.tif",
            tiff(RGB, compression="jpeg", compressionargs={"level": 100}, subsampling=(1, 1)),
        ),
    ],
)
def test_other_colour_spaces_become_rgb(tmp_path, name, write):
    write(tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name).astype(int), RGB, atol=4)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", "L"), ("jpg", "L"), ("webp", "L"), ("tif", "L"), ("tif", "P"), ("tif", "CMYK")],
)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_are_turned_as_a_viewer_turns_them(tmp_path, suffix, mode, orientation):
    flipped = GREY[:, ::-1]
    stored = [GREY, flipped, np.rot90(GREY, 2), GREY[::-1]]
    stored += [GREY.T, np.rot90(GREY), np.rot90(GREY, 2).T, np.rot90(GREY, -1)]
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    options = {"jpg": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(stored[orientation - 1]).convert(mode).save(path, exif=exif, **options)
    np.testing.assert_allclose(read_image(path)[..., 0].astype(int), GREY, atol=2)
    if not options:
        assert np.array_equal(read_labels(path), GREY)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg")[..., 0].astype(int), GREY, atol=2)


FOUR = np.stack([GREY, GREY // 40, GREY // 60, GREY // 80])
UNKEYED = np.where(IDS == 2, -1, IDS)
PACKED = RGB.astype(int) @ [65536, 256, 1]
LABELS = {
    "8.png": (pillow(GREY), GREY),
    "1.png": (pillow(IDS > 4), IDS > 4),
    "2.png": (raw_png(2, IDS % 4), IDS % 4),
    "4.png": (raw_png(4, IDS, (b"tRNS", b"\0\2")), UNKEYED),
    "few.pgm": (lambda path: netpbmfile.imwrite(path, IDS.astype("u1"), maxval=11), IDS),
    "no-data.tif": (tiff(np.where(IDS == 2, 255, IDS).astype("u1"), **declared("255")), UNKEYED),
    "nan.tif": (tiff(np.where(IDS == 2, np.nan, IDS)), UNKEYED),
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
    "appended.tif": (tiff_parts((GREY, {}), (GREY // 40, {})), FOUR[:2]),
    "three-pages.tif": (pages(*FOUR[:3]), FOUR[:3]),
    "three-planes.tif": (tiff(FOUR[:3], photometric="rgb", planarconfig="separate"), FOUR[:3]),
    "four-planes.tif": (tiff(FOUR, photometric="rgb", planarconfig="separate"), FOUR),
    "slices.tif": (tiff(FOUR, imagej=True, metadata={"axes": "ZYX"}), FOUR),
    "inverted.tif": (tiff(GREY, photometric="miniswhite"), GREY),
    "mask.tif": (tiff(IDS > 4), IDS > 4),
    "deep-palette.tif": (
        tiff(IDS.astype(np.uint16) * 300, colormap=np.resize(DEEP, (3, 2**16))),
        IDS * 300,
    ),
    "palette-key.png": (pillow(with_palette(IDS, COLOURS), transparency=2), UNKEYED),
    "grey-key.png": (pillow(IDS.astype(np.uint8), transparency=2), UNKEYED),
    "deep-layer.png": (deep_png(IDS, 65535 * (IDS != 2)), UNKEYED),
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
        (read_labels, "a.png", pillow(GREY, format="JPEG"), "lossy"),
        (read_labels, "a.webp", pillow(GREY), "lossy"),
        (read_labels, "a.tif", tiff(GREY, compression="jpeg"), "lossy"),
        (read_labels, "a.tif", pages(GREY, GREY.T), "stack"),
        (read_labels, "a.npy", npy(IDS.ravel()), "shape"),
        (read_labels, "a.npy", npy(IDS.astype(np.uint64) + np.uint64(2**63)), "below"),
        (read_labels, "a.npy", npy(IDS / 2), "whole numbers"),
        (read_labels, "a.mat", lambda path: savemat(path, {"x": IDS}), "groundTruth"),
        (read_labels, "a.npy", npy(np.array([{}])), "objects"),
        (read_labels, "a.tif", tiff(GREY, compression="jpeg2000"), "lossy"),
        (read_labels, "a.tif", tiff(GREY, compression="jpegxl"), "lossy"),
        (read_image, "a.tif", pages(*FOUR[:3]), "--axes"),
        (read_image, "a.tif", pages(RGB, RGB[1:]), "stack"),
        (read_image, "a.tif", tiff_parts((RGB, {}), (RGB, {})), "--axes"),
        (read_image, "a.gif", pages(RGB, GREY), "frames"),
        (read_image, "a.png", lambda path: path.write_text("text"), "unknown format"),
        (read_image, "a.tif", lambda path: path.write_bytes(b"II*\0\xff\0\0\0"), "truncated"),
    ],
)
def test_unusable_files_are_named_with_the_cause(tmp_path, read, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read(tmp_path / name)


@pytest.mark.parametrize("read", [read_image, read_labels])
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "gif", "bmp", "tif", "npy"])
def test_truncated_files_are_refused(tmp_path, photo, suffix, read):
    path = tmp_path / f"a.{suffix}"
    (npy if suffix == "npy" else pillow)(photo)(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(ValueError, match=f"cannot read .*a.{suffix}: (?!.*lossy)"):
        read(path)


def huge_png(path, side):
    contents = bytearray(files.encode_picture(RGB))
    contents[16:24] = struct.pack(">II", side, side)
    contents[29:33] = struct.pack(">I", zlib.crc32(contents[12:29]))
    path.write_bytes(contents)


def huge_jpeg(path, side):
    pillow(RGB)(path)
    path.write_bytes(
        path.read_bytes().replace(struct.pack(">HH", 5, 7), struct.pack(">HH", side, side), 1)
    )


HUGE = {
    "a.png": huge_png,
    "a.jpg": huge_jpeg,
    # These leave holes in the file, which take no room on the disk.
    "a.tif": lambda path, side: tifffile.imwrite(path, shape=(side, side), dtype=np.uint8),
    "channels-last.tif": lambda path, side: tifffile.imwrite(
        path, shape=(side, side, 2), dtype=np.uint8
    ),
    "a.npy": lambda path, side: np.lib.format.open_memmap(path, "w+", np.uint8, (side, side)),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("read", [read_image, read_labels])
@pytest.mark.parametrize(
    ("name", "side"), [*((name, 9_000) for name in HUGE), ("a.png", 10_000), ("a.png", 50_000)]
)
def test_a_huge_file_is_refused_before_it_is_decoded(tmp_path, name, side, read):
    HUGE[name](tmp_path / name, side)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{name}.*limit of 80,000,000 pixels"):
            read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < side * side // 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (200, 8192, 8192), "metadata": {"axes": "CYX"}},
        {"shape": (8192, 8192, 200), "planarconfig": "contig"},
        {"shape": (8192, 8192, 200), "planarconfig": "contig", "extratags": [(274, "H", 1, 3)]},
        {"shape": (10, 20, 4096, 4096), "metadata": {"axes": "TCYX"}},
    ],
    ids=["pages", "bands", "turned", "times"],
)
def test_channels_count_towards_the_limit(tmp_path, monkeypatch, options):
    tifffile.imwrite(tmp_path / "a.tif", dtype=np.uint8, photometric="minisblack", **options)
    monkeypatch.delattr(tifffile.TiffPageSeries, "asarray")
    with pytest.raises(ValueError, match=r"a.tif.*channels, past the limit of 2,000,000,000"):
        read_image(tmp_path / "a.tif")


def test_many_segments_are_never_wrapped():
    labels = np.arange(70_000, dtype=np.int32).reshape(700, 100)
    for kind, read in (("npy", np.load), ("tif", tifffile.imread)):
        assert np.array_equal(read(io.BytesIO(files.encode_labels(labels, kind))), labels)
    most = labels.clip(max=65_535)
    assert np.array_equal(Image.open(io.BytesIO(files.encode_labels(most, "png"))), most)
    with pytest.raises(ValueError, match="69,999 segments do not fit"):
        files.encode_labels(labels, "png")


def test_an_overlay_changes_only_the_boundaries():
    labels = np.tile(np.arange(7) // 4, (5, 1))
    changed = (draw_boundaries(RGB, labels) != RGB).any(2)
    assert (changed == np.isin(np.arange(7), [3, 4])).all()


@pytest.mark.parametrize("outlier", [65535, np.nan, -9999])
def test_an_outlier_leaves_an_overlay_readable(outlier):
    image = np.tile(np.linspace(200, 500, 60), (50, 1)) + np.random.default_rng(0).normal(
        size=(50, 60)
    )
    image[3, 4] = outlier
    picture = draw_boundaries(image, np.ones((50, 60), int))
    assert np.abs(picture[20, :, 0] - np.linspace(0, 255, 60)).max() < 8


def test_an_interlaced_png_keeps_its_depth(tmp_path):
    pixel = np.array([[[1000, 2001, 3002]]], np.uint16)  # one pixel is interlaced as it stands
    contents = bytearray(imagecodecs.png_encode(pixel))
    contents[28] = 1
    contents[29:33] = zlib.crc32(contents[12:29]).to_bytes(4, "big")
    (tmp_path / "a.png").write_bytes(contents)
    assert np.array_equal(read_image(tmp_path / "a.png"), pixel)
