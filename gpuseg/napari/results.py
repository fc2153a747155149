"""Gathering each frame's result with its measurements, and showing them as layers."""

import math
import tempfile
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuseg import regions
from gpuseg.backend import HostArray, is_dask
from gpuseg.io.lazy import HostOrDask
from gpuseg.napari.sources import IN_MEMORY, Frame, Role, Solve, Source

ORIGINAL = "gpuseg_original"  # In a Labels layer's metadata: its labels before any correction.

_LOOKS: dict[str, dict[str, Any]] = {
    "alpha": {"rgb": False, "colormap": "magenta"},
    "cut-out": {"rgb": True, "visible": False, "opacity": 1},
}


class Result(NamedTuple):
    source: Source
    arrays: dict[str, HostArray]  # The labels, and any pictures.
    original: HostArray
    features: dict[str, HostArray]


def _zeros(shape: tuple[int, ...], dtype: Any) -> HostArray:
    """Return an array to paint on. A large one is in a nameless file, which goes when it does."""
    if math.prod(shape) <= IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def gather(source: Source, solve: Solve, is_painted: bool = False) -> Result:
    """Regions are numbered on through the frames. Painted labels and classes keep their own."""
    arrays: dict[str, HostArray] = {}
    tables, last = [], 0
    for frame in source.frames():
        image = source.read(frame)
        if (found := solve(frame, image)) is None:
            continue
        parts = _parts_of(found, source)
        if last and hasattr(found, "shape") and not is_painted:
            parts["labels"] = np.where(found > 0, found + last, 0)
        for name, part in parts.items():
            if name not in arrays:
                arrays[name] = _zeros(source.shape + part.shape[len(source.space) :], part.dtype)
            if is_dask(part):
                part.store(arrays[name][frame], lock=False, scheduler="threads")
            else:
                arrays[name][frame] = part
        tables.append(_measured(source, frame, parts["labels"], image))
        last = int(tables[-1]["label"].max(initial=last))
    if not tables:
        raise ValueError(f"nothing is painted on {source.name} yet")
    features = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    # napari shows one row for a label, so a label with a row in each frame must point to none.
    labels = features["label"]
    index = labels if len(np.unique(labels)) == len(labels) else np.full_like(labels, -1)
    original = _zeros(source.shape, np.int32)
    original[...] = arrays["labels"]
    return Result(source, arrays, original, {"index": index} | features)


def _parts_of(found: Any, source: Source) -> dict[str, HostOrDask]:
    if not hasattr(found, "alpha"):
        return {"labels": getattr(found, "labels", found)}
    parts = {"labels": (found.alpha > 0.5).astype(np.int32), "alpha": found.alpha}
    if source.is_rgb:
        parts["cut-out"] = np.concatenate([found.foreground, found.alpha[..., None]], axis=-1)
    return parts


def _measured(
    source: Source, frame: Frame, labels: HostOrDask, image: HostOrDask
) -> dict[str, HostArray]:
    is_sized = source.unit or not np.allclose(source.basis, np.eye(len(source.space)))
    size: dict[str, Any] = {"spacing": source.basis, "unit": source.unit} if is_sized else {}
    table = regions.measure(labels, image, channel_axis=source.channel_axis, **size).to_dict()
    stepped = [axis for axis, role in enumerate(source.roles) if role == Role.EACH]
    names = ["frame"] if len(stepped) == 1 else [f"frame_{axis}" for axis in stepped]
    count = len(table["label"])
    return {n: np.full(count, frame[axis]) for n, axis in zip(names, stepped, strict=True)} | table


class Shelf:
    """The layers of results. One replaces the last of its shape, unless painted on or renamed."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._layers: dict[str, Any] = {}

    def show(self, title: str, result: Result) -> str:
        """Return what was found, in words."""
        for part, array in result.arrays.items():
            name = f"{result.source.name} {title if part == 'labels' else part}"
            layer = self._layer_for(name, part, array, result.source)
            if part == "labels":
                layer.features = result.features
                layer.metadata[ORIGINAL] = result.original
                layer.visible = "alpha" not in result.arrays
        if "alpha" in result.arrays:
            return f"The subject covers {result.features['area'].sum():,} pixels."
        count = len(np.unique(result.features["label"]))
        return f"{count:,} region{'s' * (count != 1)}."

    def _layer_for(self, name: str, part: str, array: HostArray, source: Source) -> Any:
        layer = self._layers.get(name)
        if layer is not None and layer in self._viewer.layers and layer.data.shape == array.shape:
            layer.data = array
            for key, value in source.placement.items():
                setattr(layer, key, value)
            return layer
        look = source.placement | {"name": name, "opacity": 0.5}
        if part == "labels":
            layer = self._viewer.add_labels(array, **look)
            layer.events.paint.connect(partial(self._keep, name, layer))
        else:
            look |= _LOOKS[part]
            layer = self._viewer.add_image(array, contrast_limits=(0, 1), **look)
        layer.events.name.connect(partial(self._keep, name, layer))
        self._layers[name] = layer
        return layer

    def _keep(self, name: str, layer: Any, event: Any) -> None:
        if self._layers.get(name) == layer:
            del self._layers[name]
