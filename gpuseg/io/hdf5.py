"""HDF5, through h5py: one dataset, or the many that make up one image of a light microscope."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.io import coordinates, formats, lazy, units
from gpuseg.io.axes import StoredArray
from gpuseg.io.microscopy import Sides
from gpuseg.io.places import Place
from gpuseg.io.series import Contents, Timing

# Imaris, BigDataViewer and Fiji's HDF5 plugin keep a dataset for each time point and channel.
_IMARIS = re.compile(r"(DataSet)/ResolutionLevel 0/TimePoint (?P<t>\d+)/Channel (?P<c>\d+)/Data")
_BIG_DATA_VIEWER = re.compile(r"t(?P<t>\d+)/(s\d+)/0/cells(?P<c>)")
_FIJI = re.compile(r"()t(?P<t>\d+)/channel(?P<c>\d+)")
_MAX_LISTED = 20


class Header(NamedTuple):
    stored: StoredArray  # Its axes are empty if the file does not name them.
    place: Place | None
    contents: Contents


def header_of(path: Path) -> Header:
    """`path` is a file, or a file followed by the name of an image in it."""
    name, inner = formats.split_hdf5(path.absolute())
    with _opened(name) as file:
        grid = _datasets_of(path, file, inner)
        first = file[grid[0, 0]]
        shape, blocks, dtype = first.shape, first.chunks, first.dtype.newbyteorder("=")
        axes, steps = _axes_and_steps(first)
        sides = [(step, units.named(unit)) for step, unit in (steps[axis] for axis in "ZYX")]
        interval, channels = units.in_seconds(*steps["T"]), ()
        if grid[0, 0] != inner and _IMARIS.fullmatch(grid[0, 0]):
            axes = "ZYX"
            shape, sides, interval, channels = _imaris(file["DataSetInfo"], *grid.shape)
        elif view := _BIG_DATA_VIEWER.fullmatch(grid[0, 0]):
            axes, sides = "ZYX", _sides_of_view(name.with_suffix(".xml"), int(view[2][1:]))
            dtype = np.dtype("u2") if dtype == "i2" else dtype  # Java has no unsigned integers.
    read = partial(_read_dataset, grid[0, 0], shape, dtype)
    if grid.size > 1:
        read = partial(_read_datasets, grid, shape, dtype)
        axes = "TC" + (axes or "ZYX"[-len(shape) :])
        shape, blocks = grid.shape + shape, blocks and (1, 1, *blocks)
    stored = StoredArray(lazy.WindowReader(name, shape, dtype, read), axes, blocks)
    if not axes:
        return Header(stored, None, Contents())
    space = stored.space[stored.space[0] == 1 :]
    place = Place.of_sides(str(path), space, sides[-len(space) :])
    return Header(stored, place, Contents(Timing(stored.frames, interval), channels))


def _datasets_of(path: Path, file: Any, inner: str) -> HostArray:
    """Return the names of one image's datasets, by time point and channel."""
    if inner and hasattr(file.get(inner), "dtype"):
        return np.array([[inner]], object)
    names: list[str] = []
    file.visit_links(names.append)
    images: dict[str, dict[tuple[int, int], str]] = {}
    for layout in _IMARIS, _BIG_DATA_VIEWER, _FIJI:
        for found in filter(None, map(layout.fullmatch, names)):
            image = found[2 if layout is _BIG_DATA_VIEWER else 1]
            images.setdefault(image, {})[int(found["t"]), int(found["c"] or 0)] = found[0]
    images = images or {name: {(0, 0): name} for name in names if _is_image(file.get(name))}
    chosen = [name for name in images if not inner or f"{name}/".startswith(f"{inner}/")]
    if not images:
        raise ValueError("it holds no dataset of numbers with two or more axes")
    if len(chosen) != 1:
        listed = ", ".join(list(images)[:_MAX_LISTED]) + ", ..." * (len(images) > _MAX_LISTED)
        example = formats.split_hdf5(path)[0] / next(iter(images))
        raise ValueError(f"choose one of its datasets, as in {example} or with --dataset: {listed}")
    parts = images[chosen[0]]
    times, channels = (sorted(set(numbers)) for numbers in zip(*parts, strict=True))
    if len(parts) < len(times) * len(channels):
        raise ValueError("some of its time points lack a channel")
    return np.array([[parts[t, c] for c in channels] for t in times], object)


def _is_image(node: Any) -> bool:
    return getattr(node, "ndim", 0) > 1 and node.dtype.kind in "biuf"


def _axes_and_steps(dataset: Any) -> tuple[str, dict[str, tuple[Any, Any]]]:
    """Return a dataset's axes, if it names them, and the step along each with its unit."""
    attrs = dataset.attrs
    steps: dict[str, tuple[Any, Any]] = dict.fromkeys("TZYX", (None, None))
    names: Sequence[str] = [dim.label for dim in dataset.dims]
    if "axistags" in attrs:  # From ilastik.
        tags = json.loads(attrs["axistags"])["axes"]
        named = json.loads(attrs.get("axis_units", "{}"))
        names = [tag["key"] for tag in tags]
        steps |= {t["key"].upper(): (t.get("resolution"), named.get(t["key"])) for t in tags}
    elif "plantseg_image_metadata_json" in attrs:
        names = json.loads(attrs["plantseg_image_metadata_json"])["image_layout"]
    elif isinstance(text := attrs.get("axes"), str) and len(text) == dataset.ndim:
        names = text
    elif "element_size_um" in attrs and not any(names):  # From Fiji or PlantSeg.
        is_rgb = dataset.ndim > 2 and dataset.shape[-1] == 3
        names = "ZYXC"[-dataset.ndim :] if is_rgb else "TCZYX"[-dataset.ndim :]
    sizes = np.ravel(attrs.get("element_size_um", ())).tolist()
    steps |= {axis: (size, "um") for axis, size in zip("XYZ", sizes[::-1], strict=False)}
    axes = "".join(coordinates.LETTERS.get(name.lower(), "Z") for name in names)
    is_named = len(axes) == dataset.ndim and axes.count("Y") == axes.count("X") == 1
    return axes if is_named else "", steps


def _imaris(
    info: Any, frames: int, channels: int
) -> tuple[tuple[int, ...], Sides, float | None, tuple[str, ...]]:
    """Return the shape without its padding, a voxel's sides, the interval and channels' names."""

    def text(group: str, key: str) -> str:
        found = info[group].attrs.get(key, b"") if group in info else b""
        return (
            found if isinstance(found, str) else bytes(found).decode(errors="replace").strip("\0")
        )

    shape = tuple(int(text("Image", axis)) for axis in "ZYX")
    unit = units.named(text("Image", "Unit") or "um")
    spans = [float(text("Image", f"ExtMax{i}")) - float(text("Image", f"ExtMin{i}")) for i in "210"]
    interval = None
    with suppress(ValueError):  # Free text.
        times = [np.datetime64(text("TimeInfo", f"TimePoint{t + 1}")) for t in range(frames)]
        interval = coordinates.interval_of(np.array(times), None)
    names = tuple(text(f"Channel {c}", "Name") for c in range(channels))
    return shape, [(span / n, unit) for span, n in zip(spans, shape, strict=True)], interval, names


def _sides_of_view(xml: Path, setup: int) -> Sides:
    """BigDataViewer keeps the voxel's size in an XML file beside the data."""
    for view in ElementTree.parse(xml).iter("ViewSetup") if xml.is_file() else ():
        if view.findtext("id") == str(setup) and (sizes := view.findtext("voxelSize/size")):
            unit = units.named(view.findtext("voxelSize/unit"))
            return [(float(size), unit) for size in sizes.split()[::-1]]
    return [(None, None)] * 3


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with suppress(ImportError):
        import_module("hdf5plugin")  # It adds LZ4, Blosc and other filters.
    with lazy.require("h5py", "hdf5").File(path, "r") as file:
        yield file


def _window(dataset: Any, shape: tuple[int, ...], index: lazy.Index) -> HostArray:
    """Read within `shape`, whatever pads it. h5py takes only steps that go forwards."""
    spans = [range(length)[at] for length, at in zip(shape, index, strict=True)]
    forwards = [s if isinstance(s, int) else s[:: np.sign(s.step)] for s in spans]
    at = tuple(s if isinstance(s, int) else slice(s.start, s.stop, s.step) for s in forwards)
    flips = tuple(slice(None, None, np.sign(s.step)) for s in spans if isinstance(s, range))
    return np.asarray(dataset[at])[flips]


def _read_dataset(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], path: Path, index: lazy.Index
) -> HostArray:
    with _opened(path) as file:
        return _window(file[name], shape, index).astype(dtype, copy=False)


def _read_datasets(
    grid: HostArray, shape: tuple[int, ...], dtype: np.dtype[Any], path: Path, index: lazy.Index
) -> HostArray:
    names = np.asarray(grid[index[:2]])
    with _opened(path) as file:
        windows = [_window(file[name], shape, index[2:]) for name in names.ravel().tolist()]
    return np.array(windows).astype(dtype, copy=False).reshape(names.shape + windows[0].shape)
