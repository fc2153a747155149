"""Voxel sizes, frame intervals and channels' names in OME, ImageJ and microscopes' own TIFF."""

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias
from xml.etree import ElementTree

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.io import units
from gpuseg.io.places import Place
from gpuseg.io.series import Timing
from gpuseg.io.tags import CENTIMETRE, INCH, NO_UNIT, Resolution

if TYPE_CHECKING:
    from tifffile import TiffFile

Sides: TypeAlias = list[tuple[float | None, str | None]]
"""The length and the unit of a step along z, y and x."""

OME_ZARR_VERSION = "0.5"

_AXIS_TYPES = {"T": "time", "C": "channel"}
_APERIO_MICRONS = re.compile(r"\|MPP = ([\d.]+)")
# ImageJ labels a slice with the name of its file, or Bio-Formats with its position, as "c:1/3".
_NOT_A_CHANNEL = re.compile(r"\.[a-z]\w{1,3}\b|\b[czt]:\d", re.IGNORECASE)


def sides_in_tiff(file: "TiffFile", series: int, is_slide: bool) -> Sides | None:
    """A plain file's resolution is its size in print, and says nothing of its subject."""
    page = file.series[series].keyframe
    resolution = Resolution.from_tiff(page.tags.valueof)
    plane = [1.0, 1.0] if resolution is None else [float(1 / resolution.y), float(1 / resolution.x)]
    if file.is_ome:
        found = _ome_pixels(file, series)
        keys = [f"PhysicalSize{axis}" for axis in "ZYX"]
        return [
            (float(found.get(key, 0)), units.named(found.get(f"{key}Unit", "um"))) for key in keys
        ]
    if file.is_imagej:
        found = file.imagej_metadata
        unit = found.get("unit", "cm" if resolution and resolution.unit == CENTIMETRE else None)
        lengths = float(found.get("spacing", 1)), *plane  # ImageJ leaves out a spacing of 1.
        names = found.get("zunit", unit), found.get("yunit", unit), unit
        is_calibrated = unit is not None or "spacing" in found
        return list(zip(lengths, map(units.named, names), strict=True)) if is_calibrated else None
    if file.is_lsm:
        return [(1e6 * file.lsm_metadata[f"VoxelSize{axis}"], "um") for axis in "ZYX"]
    if microns := _APERIO_MICRONS.search(page.description):
        return [(None, None), *[(float(microns[1]), "um")] * 2]
    if is_slide and resolution and resolution.unit == CENTIMETRE:
        return [(None, None), *((1e4 * side, "um") for side in plane)]
    return None


def interval_and_channels(file: "TiffFile", series: int) -> tuple[float | None, tuple[str, ...]]:
    """Return the seconds between frames, and the channels' names."""
    if file.is_ome:
        found = _ome_pixels(file, series)
        interval = units.in_seconds(found.get("TimeIncrement"), found.get("TimeIncrementUnit", "s"))
        return interval, tuple(each.get("Name", "") for each in found.findall("{*}Channel"))
    fields = file.imagej_metadata or {}
    count = fields.get("channels", 1)
    labels = [str(each).partition("\n")[0] for each in np.ravel(fields.get("Labels", ()))]
    is_named = len(set(labels)) == count > 1 and not any(map(_NOT_A_CHANNEL.search, labels))
    interval = units.in_seconds(fields.get("finterval"), fields.get("tunit", "s"))
    return interval, tuple(labels[:count]) if is_named else ()


def _ome_pixels(file: "TiffFile", series: int) -> ElementTree.Element:
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    return images[series] if series < len(images) else ElementTree.Element("Pixels")


def ome_tiff_options(axes: str, place: Place | None, timing: Timing | None) -> dict[str, Any]:
    """Return tifffile's options for an OME image."""
    metadata: dict[str, Any] = {"axes": axes}
    if timing and timing.interval:
        metadata |= {"TimeIncrement": timing.interval, "TimeIncrementUnit": "s"}
    sides, unit = _sides_to_write(place)
    for axis, side in sides.items():
        metadata[f"PhysicalSize{axis}"] = side
        metadata[f"PhysicalSize{axis}Unit"] = units.in_ome_xml(unit) if unit else "pixel"
    return {"ome": True, "metadata": metadata}


def imagej_options(
    shape: Mapping[str, int], place: Place | None, timing: Timing | None
) -> dict[str, Any]:
    """Return tifffile's options for a calibrated stack. Its own ImageJ mode refuses int32."""
    sides, unit = _sides_to_write(place)
    if not sides and not timing:
        return {}
    slices, frames = shape.get("Z", 1), shape.get("T", 1)
    fields = {"images": slices * frames, "slices": slices, "frames": frames}
    lines = ["ImageJ=1.11a", *(f"{key}={count}" for key, count in fields.items() if count > 1)]
    lines.append(f"unit={'inch' if unit == 'in' else unit or 'pixel'}")
    if slices > 1:
        lines.append(f"spacing={sides.get('Z', math.nan)!r}".replace("nan", "NaN"))
    if timing and timing.interval:
        lines.append(f"finterval={timing.interval!r}")
    resolution = Resolution.of(1 / sides.get("X", 1), 1 / sides.get("Y", 1), NO_UNIT)
    return {
        "description": "\n".join([*lines, ""]),
        "metadata": None,
        "resolution": resolution and resolution.as_rationals(),
        "resolutionunit": {"in": INCH, "cm": CENTIMETRE}.get(unit or "", NO_UNIT),
    }


def place_in_ome_zarr(
    name: str, shape: tuple[int, ...], axes: str, image: Mapping[str, Any], level: Mapping[str, Any]
) -> Place | None:
    """`image` is an entry of "multiscales", and `level` one of its "datasets"."""
    scale, centre, named = _ome_zarr_axes(axes, image, level)
    space = [i for i, axis in enumerate(axes) if axis == "Z" and shape[i] > 1]
    space = [*space[:1], axes.index("Y"), axes.index("X")]
    sides: Sides = [(scale[i], units.named(named[i])) for i in space]
    return Place.of_sides(name, [shape[i] for i in space], sides, centre[space].tolist())


def interval_in_ome_zarr(
    axes: str, image: Mapping[str, Any], level: Mapping[str, Any]
) -> float | None:
    scale, _, named = _ome_zarr_axes(axes, image, level)
    return units.in_seconds(scale[at], named[at]) if (at := axes.find("T")) >= 0 else None


def _ome_zarr_axes(
    axes: str, image: Mapping[str, Any], level: Mapping[str, Any]
) -> tuple[HostArray, HostArray, list[str | None]]:
    """Return each axis's scale, translation and unit."""
    scale, centre = np.ones(len(axes)), np.zeros(len(axes))
    for owner in level, image:
        for step in owner.get("coordinateTransformations") or ():
            scale = scale * step.get("scale", 1)
            centre = centre * step.get("scale", 1) + step.get("translation", 0)
    described = [each if isinstance(each, dict) else {} for each in image.get("axes", axes)]
    return scale, centre, [each.get("unit") for each in described]


def ome_zarr_attributes(
    axes: str, place: Place | None, timing: Timing | None, level: str
) -> dict[str, Any]:
    """Return the attributes of an image whose one array, `level`, has `axes`."""
    sides, unit = _sides_to_write(place)
    described = [{"name": axis.lower(), "type": _AXIS_TYPES.get(axis, "space")} for axis in axes]
    for axis, entry in zip(axes, described, strict=True):
        if axis in sides and unit:
            entry["unit"] = units.in_ome_zarr(unit)
    if timing and timing.interval:
        sides["T"], described[0]["unit"] = timing.interval, "second"
    steps = [{"type": "scale", "scale": [sides.get(axis, 1.0) for axis in axes]}]
    if place is not None and place.origin is not None and place.frame in ("stage", None):
        first = place.locate(np.full((1, len(place.shape)), 0.5))[0].tolist()
        centre = dict(zip("XYZ"[: len(place.shape)], first, strict=False))
        steps.append({"type": "translation", "translation": [centre.get(a, 0.0) for a in axes]})
    image = {"axes": described, "datasets": [{"path": level, "coordinateTransformations": steps}]}
    return {"ome": {"version": OME_ZARR_VERSION, "multiscales": [image]}}


def _sides_to_write(place: Place | None) -> tuple[dict[str, float], str | None]:
    """Return the known sides by their axes' letters, and their unit."""
    if place is None or (place.voxel is None and place.frame == "map"):
        return {}, None
    voxel = place.voxel
    sides, unit = (voxel.sides.tolist(), voxel.unit) if voxel else (place.sides, place.unit)
    lettered = zip("ZYX"[-len(sides) :], sides, strict=True)
    return {axis: side for axis, side in lettered if side is not None}, unit
