import struct
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from gpuseg import io
from tests.support import gates, photos

RGB = photos.crop(20, 30)
DEEP = RGB.astype(np.uint16) * 256 + 7
HOLE = RGB[..., 0] < 100
RGBA = np.dstack([RGB, np.where(HOLE, 0, 200).astype(np.uint8)])
PALETTE = Image.fromarray(RGB).quantize(16)
CMYK = Image.fromarray(RGB).convert("CMYK")


def pillow(array, **options):
    return lambda path: Image.fromarray(array).save(path, **options)


def tiff(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def deep_png(array):
    return lambda path: path.write_bytes(gates.require_module("imagecodecs", "").png_encode(array))


FILES = {
    "plain.png": (pillow(RGB), RGB),
    "UPPER [x] 画像.PNG": (pillow(RGB), RGB),
    "lossless.webp": (pillow(RGB, lossless=True), RGB),
    "grey16.png": (pillow(DEEP[..., 0]), DEEP[..., 0]),
    "rgb16.png": (deep_png(DEEP), DEEP),
    "bilevel.png": (pillow(HOLE), HOLE * 255),
    "palette.png": (PALETTE.save, np.asarray(PALETTE.convert("RGB"))),
    "palette.tif": (PALETTE.save, np.asarray(PALETTE.convert("RGB"))),
    "cmyk.tif": (CMYK.save, RGB),
    "lzw.TIFF": (pillow(RGB, compression="tiff_lzw"), RGB),
    "planar.tif": (tiff(DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), DEEP),
    "inverted.tif": (tiff(~RGB[..., 0], photometric="miniswhite"), RGB[..., 0]),
    "channels.tif": (tiff(DEEP.transpose(2, 0, 1), imagej=True), DEEP),
    "bands.tif": (
        tiff(np.dstack([RGB, RGB]) / 9, planarconfig="contig"),
        np.dstack([RGB, RGB]) / 9,
    ),
    "array.npy": (lambda path: np.save(path, DEEP), DEEP),
}

NODATA = [(42113, "s", 0, "-9999", True)]
WITH_HOLES = {
    "alpha.png": (pillow(RGBA), RGB),
    "grey-alpha.png": (pillow(RGBA[..., 2:]), RGB[..., 2]),
    "grey-alpha16.png": (deep_png(RGBA[..., 2:] * np.uint16(3)), RGB[..., 2] * np.uint16(3)),
    "alpha.tif": (pillow(RGBA), RGB),
    "nodata.tif": (tiff(np.where(HOLE, -9999.0, RGB[..., 0]), extratags=NODATA), RGB[..., 0]),
}


@pytest.mark.parametrize("name", FILES)
def test_files_give_their_pixels(tmp_path, name):
    save, expected = FILES[name]
    save(tmp_path / name)
    image = io.read_image(tmp_path / name)
    assert type(image) is np.ndarray
    assert image.shape == expected.shape
    assert_array_equal(image, expected)


@pytest.mark.parametrize("name", WITH_HOLES)
def test_transparent_and_nodata_pixels_are_masked(tmp_path, name):
    save, expected = WITH_HOLES[name]
    save(tmp_path / name)
    image = io.read_image(tmp_path / name)
    assert_array_equal(image.mask.reshape(*HOLE.shape, -1).all(axis=-1), HOLE)
    assert_array_equal(image.data[~HOLE], expected[~HOLE])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpegs_come_out_upright_and_in_rgb(tmp_path, orientation, mode):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).convert(mode).save(tmp_path / "photo.jpg", exif=exif)
    with Image.open(tmp_path / "photo.jpg") as file:
        expected = np.asarray(ImageOps.exif_transpose(file).convert("RGB"))
    assert_array_equal(io.read_image(tmp_path / "photo.jpg"), expected)


def truncated(path):
    pillow(photos.crop(100, 100))(path)
    path.write_bytes(path.read_bytes()[:2000])


def claiming_ten_gigapixels(path):
    pillow(RGB)(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 100_000, 100_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("cut.jpg", truncated, "truncated"),
        ("cut.png", truncated, "truncated"),
        ("cut.tif", truncated, "failed to read"),
        ("text.png", lambda path: path.write_text("hello"), "cannot identify"),
        ("huge.png", claiming_ten_gigapixels, "limit"),
        ("stack.tif", tiff(np.zeros((5, 8, 8), np.uint8)), "stack of 5"),
        ("pickle.npy", lambda path: np.save(path, np.array([{}])), "Python objects"),
    ],
)
def test_unreadable_files_are_named_with_the_cause(tmp_path, name, save, cause):
    save(tmp_path / name)
    with pytest.raises(ValueError, match=f"cannot read .*{name}: .*{cause}"):
        io.read_image(tmp_path / name)


@pytest.mark.parametrize(("name", "top"), [("a.tif", 2**31), ("a.NPY", 2**31), ("a.png", 2**16)])
def test_labels_are_written_exactly(tmp_path, name, top):
    labels = (top - 1 - np.arange(12).reshape(4, 3)).astype(np.int32)
    io.write_labels(tmp_path / name, labels)
    assert_array_equal(io.read_image(tmp_path / name), labels)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("label", [-1, 65536])
def test_labels_that_png_cannot_hold_are_refused(tmp_path, label):
    with pytest.raises(ValueError, match="use TIFF"):
        io.write_labels(tmp_path / "a.png", np.array([[1, label]]))


def test_an_interrupted_write_keeps_the_previous_file(tmp_path, monkeypatch):
    def interrupted(file, *args, **kwargs):
        file.write(b"half")
        raise KeyboardInterrupt

    (tmp_path / "a.tif").write_bytes(b"previous")
    monkeypatch.setattr(tifffile, "imwrite", interrupted)
    with pytest.raises(KeyboardInterrupt):
        io.write_labels(tmp_path / "a.tif", np.ones((2, 2), int))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]
