"""An HDF5 dataset, through h5py, with the axes and sizes that microscopy programs record."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.io import coordinates, formats, lazy, units
from gpuseg.io.axes import StoredArray
from gpuseg.io.places import Place
from gpuseg.io.series import Contents, Timing

_MAX_LISTED = 20


class Header(NamedTuple):
    stored: StoredArray  # Its axes are empty if the file does not name them.
    place: Place | None
    contents: Contents


def header_of(path: Path) -> Header:
    """`path` is a file, or a file followed by the name of a dataset in it."""
    outer, inner = formats.split_hdf5(path)
    with _opened(outer) as file:
        dataset = file[name := _choose(outer, file, inner)]
        dtype, read = dataset.dtype.newbyteorder("="), partial(_read_window, name)
        axes, steps = _axes_and_steps(dataset)
        reader = lazy.WindowReader(outer.absolute(), dataset.shape, dtype, read)
        stored = StoredArray(reader, axes, dataset.chunks)
    if not axes:
        return Header(stored, None, Contents())
    space = stored.space[stored.space[0] == 1 :]
    sides = [(step, units.named(unit)) for step, unit in map(steps.__getitem__, "ZYX")]
    place = Place.of_sides(str(path), space, sides[-len(space) :])
    return Header(stored, place, Contents(Timing(stored.frames, units.in_seconds(*steps["T"]))))


def _choose(path: Path, file: Any, inner: str) -> str:
    """Return the name of the one image that is `inner`, or lies in that group."""
    if inner and _is_image(file.get(inner)):
        return inner
    names: list[str] = []
    file.visit_links(names.append)
    if not (images := [name for name in names if _is_image(file.get(name))]):
        raise ValueError("it holds no dataset of numbers with two or more axes")
    chosen = [name for name in images if not inner or name.startswith(f"{inner}/")]
    if len(chosen) != 1:
        listed = ", ".join(images[:_MAX_LISTED]) + ", ..." * (len(images) > _MAX_LISTED)
        example = path / images[0]
        raise ValueError(f"choose one of its datasets, as in {example} or with --dataset: {listed}")
    return chosen[0]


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


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with suppress(ImportError):
        import_module("hdf5plugin")  # It adds LZ4, Blosc and other filters.
    with lazy.require("h5py", "hdf5").File(path, "r") as file:
        yield file


def _read_window(name: str, path: Path, index: lazy.Index) -> HostArray:
    """h5py takes only steps that go forwards."""
    with _opened(path) as file:
        spans = [range(length)[at] for length, at in zip(file[name].shape, index, strict=True)]
        forwards = [s if isinstance(s, int) else s[:: np.sign(s.step)] for s in spans]
        at = tuple(s if isinstance(s, int) else slice(s.start, s.stop, s.step) for s in forwards)
        window = np.asarray(file[name][at], file[name].dtype.newbyteorder("="))
    return window[tuple(slice(None, None, np.sign(s.step)) for s in spans if isinstance(s, range))]
