"""HDF5 as ilastik, PlantSeg and h5py lay it out."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuseg
from gpuseg import io
from gpuseg.io import metadata
from tests.support import gates

FILM = np.random.default_rng(0).integers(0, 65000, (3, 5, 20, 24, 2), np.uint16)  # TZYXC.
STACK = FILM[0, ..., 0]
SIDES = [2, 0.5, 0.25]


@pytest.fixture
def file(command):
    with gates.require_module("h5py", "install the 'hdf5' extra").File("a.h5", "w") as opened:
        yield opened


def ilastik(file):
    data = file.create_dataset("volume/data", data=FILM.transpose(0, 3, 2, 1, 4), chunks=True)
    steps = zip("txyzc", [1, *SIDES[::-1], 0], strict=True)
    data.attrs["axistags"] = json.dumps({"axes": [{"key": k, "resolution": r} for k, r in steps]})
    data.attrs["axis_units"] = json.dumps(dict.fromkeys("xyz", "μm") | {"t": "min"})
    return FILM, 60


def plantseg(file):
    file.create_dataset("raw", data=np.moveaxis(FILM[0], -1, 0), compression="gzip")
    file["raw"].attrs["element_size_um"] = SIDES
    file["notes"] = [1, 2, 3]
    return FILM[0], None


def labelled(file):
    data = file.create_dataset("t0/data", data=FILM[0].astype(">u2"))
    data.attrs["element_size_um"] = SIDES
    for dim, label in zip(data.dims, ("z", "y", "x", "channel"), strict=True):
        dim.label = label
    return FILM[0], None


@pytest.mark.parametrize("save", [ilastik, plantseg, labelled])
def test_layouts(file, read, save):
    expected, interval = save(file)
    file.close()
    assert_array_equal(read("a.h5"), expected, strict=True)
    place = metadata.place_of("a.h5")
    assert (place.shape, place.unit) == (STACK.shape, "um")
    assert_allclose(place.sides, SIDES)
    assert metadata.timing_of("a.h5") == (interval and (3, interval))


def test_a_series_is_segmented_with_its_spacing(file, command):
    ilastik(file)
    file.close()
    command("felzenszwalb a.h5 -o out")
    expected = [gpuseg.felzenszwalb(frame, channel_axis=-1, spacing=SIDES) for frame in FILM]
    assert_array_equal(io.read_labels("out/a.tif"), expected)


def test_several_datasets_need_a_choice(file, command):
    file["raw"], file["masks/cells"] = STACK[0], STACK[1] > 9000
    file.close()
    for name in "a.h5", "a.h5/missing":
        with pytest.raises(
            SystemExit, match=r"a\.h5/masks/cells or with --dataset: masks/cells, raw"
        ):
            command(f"felzenszwalb {name} -o l.tif")
    expected = gpuseg.felzenszwalb(STACK[0], mask=STACK[1] > 9000)
    for given in "a.h5/raw", "a.h5 --dataset /raw":
        command(f"felzenszwalb {given} --mask a.h5/masks -o out")
        assert_array_equal(io.read_labels("out/a.tif").filled(0), expected)


def test_a_large_dataset_is_lazy(file, da):
    data = file.create_dataset("big", (100_000, 100_000), "u1", chunks=(256, 256))
    data[5, 7] = 9
    file.close()
    with pytest.raises(ValueError, match="the limit is"):
        io.read_image("a.h5")
    assert io.read_image("a.h5", chunked=True)[:10, :10].sum().compute() == 9
