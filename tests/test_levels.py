"""The smaller levels of slides and OME images."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from gpuseg import io
from gpuseg.io import metadata
from tests.support import gates

FULL = np.random.default_rng(0).integers(0, 255, (192, 256, 3), np.uint8)
LEVELS = [FULL[::step, ::step] for step in (1, 2, 4)]
MICRONS = 0.25


def svs(path):
    with tifffile.TiffWriter(path) as file:
        text = f"Aperio Image Library v12\n256x192 (16x16) RAW|MPP = {MICRONS}"
        options = {"description": text, "metadata": None}
        file.write(FULL, tile=(16, 16), **options)
        file.write(FULL[::8, ::8], **options)  # The thumbnail.
        for level in LEVELS[1:]:
            file.write(level, tile=(16, 16), compression="zlib", **options)


def ome_tiff(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(FULL, subifds=2, metadata={"PhysicalSizeX": MICRONS, "PhysicalSizeY": MICRONS})
        file.write(LEVELS[1], subfiletype=1)
        file.write(LEVELS[2], subfiletype=1, tile=(16, 16), compression="zlib")


def ome_zarr(path):
    group = gates.require_module("zarr", "install the 'dask' extra").create_group(path)
    datasets = []
    for number, level in enumerate(LEVELS):
        group.create_array(f"s{number}", data=level.transpose(2, 0, 1))
        scale = {"type": "scale", "scale": [1, *[MICRONS * 2**number] * 2]}
        datasets.append({"path": f"s{number}", "coordinateTransformations": [scale]})
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}


@pytest.fixture(params=[(svs, "a.svs"), (ome_tiff, "a.ome.tif"), (ome_zarr, "a.ome.zarr")])
def slide(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save, name = request.param
    save(name)
    return name


def test_each_level_is_read_and_gives_its_labels_their_size(slide, da):
    for number, level in enumerate(LEVELS):
        assert_array_equal(io.read_image(slide, level=number), level)
        assert_array_equal(io.read_image(slide, level=number, chunked=True)[5:40], level[5:40])
        io.write_labels("labels.tif", level[..., 0], like=slide)
        assert_allclose(metadata.place_of("labels.tif").sides, MICRONS * 2**number)
    with pytest.raises(ValueError, match="no level 3: the last is 2"):
        io.read_image(slide, level=3)


def test_a_level_is_segmented_and_measured_in_microns(slide, command):
    command(f"felzenszwalb {slide} --level 2 -o labels.tif")
    command(f"measure labels.tif --image {slide} -o t.csv")
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert_allclose(sum(float(row["area_um2"]) for row in rows), 192 * 256 * MICRONS**2)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy", "a.zarr"])
def test_a_plain_file_has_one_level(name, tmp_path, da):
    io.write_labels(tmp_path / name, FULL[..., 0])
    with pytest.raises(ValueError, match="has no level 1"):
        io.read_image(tmp_path / name, level=1)
