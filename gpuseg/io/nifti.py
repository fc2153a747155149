"""NIfTI, through nibabel. Voxels keep its order, (i, j, k), to which the affine refers."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.io import formats, lazy, units
from gpuseg.io.atomic import replacing_file
from gpuseg.io.axes import Selection, StoredArray
from gpuseg.io.formats import SOFTWARE
from gpuseg.io.photometric import Photometric
from gpuseg.io.pictures import Picture, upright
from gpuseg.io.places import Place
from gpuseg.io.series import Contents, Timing, frames_of

if TYPE_CHECKING:
    import nibabel

_MAX_NIFTI_1_SIDE = 2**15 - 1  # Its header holds sides as int16.
_UNITS = {"m": "meter", "mm": "mm", "um": "micron"}  # In the order of their codes.
_TIME_UNITS = {8: "s", 16: "ms", 24: "us"}  # By the bits of `xyzt_units` that are time's.
_FORMS = ["sform_code", "srow_x", "srow_y", "srow_z", "qform_code"]
_FORMS += ["quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"]


def read(path: Path, selection: Selection) -> Picture:
    """Read a volume. A page is a slice along k."""
    shape = _load(path).shape
    if not 2 <= len(shape) <= 5:
        raise ValueError(f"its shape is {shape}, and only two to five axes are read")
    is_volume = len(shape) > 2 and min(shape[:3]) > 1
    if is_volume and selection.page is None:
        space = "ZYX"
    else:
        # Z is k for a volume's page, and otherwise the last axis of length 1.
        z = 2 if is_volume or len(shape) == 2 else 2 - shape[2::-1].index(1)
        space = "YX"[:z] + "Z" + "YX"[z:]
    dtype = _read_window(path, (slice(1),) * len(shape)).dtype  # After any scaling.
    # gzip cannot seek, so whole slices are the least worth decoding.
    blocks = (*shape[:2], 1, 1, 1)[: len(shape)] if formats.suffix(path) == ".nii.gz" else None
    reader = lazy.WindowReader(path.absolute(), shape, dtype, _read_window)
    stored = StoredArray(reader, f"{space}TC"[: len(shape)], blocks)
    return upright(Photometric().decode(stored.load(selection, stored.is_chunked(selection))))


def place_of(path: Path) -> Place | None:
    """Return the place of what `read` gives. By convention an unnamed unit is the millimetre."""
    image = _load(path)
    header, grid = image.header, (*image.shape, 1)[:3]
    affine = np.asarray(image.affine)
    is_placed = bool(header["sform_code"] or header["qform_code"])
    is_plain = np.array_equal(abs(affine[:3, :3]), np.eye(3))
    unit = units.named(_unit_in(header)) or (None if is_plain else "mm")
    axes = [0, 1, 2]
    if min(grid) == 1:
        del axes[2 - grid[::-1].index(1)]
    steps = affine[:3, axes].T
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(steps) < len(axes):
        steps, is_placed = np.diag((*header.get_zooms(), 1)[:3])[axes], False
    origin = affine[:3, 3] - steps.sum(axis=0) / 2 if is_placed else None
    shape = tuple(grid[axis] for axis in axes)
    return Place(str(path), shape, steps, unit, 3, origin, "scanner", native={"header": header})


def contents_of(path: Path) -> Contents:
    header = _load(path).header
    unit = _TIME_UNITS.get(int(header["xyzt_units"]) & 0b111000)
    frames = (*header.get_data_shape(), 1, 1, 1)[3]
    return Contents(Timing(frames, units.in_seconds(str(header["pixdim"][4]), unit)))


def write(
    path: Path, array: HostArray, has_bands: bool, place: Place | None, timing: Timing | None
) -> None:
    """Write a host array. Time goes on the fourth axis, and bands on the fifth."""
    import nibabel

    array = array if timing else array[None]
    shape = array.shape[1 : array.ndim - has_bands]
    source = None if place is None else place.native.get("header")
    grid = shape if source is None else source.get_data_shape()[:3]
    if len(grid) > 3 or [n for n in grid if n > 1] != [n for n in shape if n > 1]:
        whose = "" if place is None or source is None else f", the {grid} of {place.name}"
        raise ValueError(f"cannot write {path}: {shape} is not a NIfTI grid{whose}; use TIFF")
    stored = (*grid, 1)[:3] + array.shape[:1] if timing or has_bands else grid
    stored += array.shape[-1:] if has_bands else ()
    array = array.astype(np.uint8) if array.dtype == bool else array
    needs_nifti_2 = max(stored) > _MAX_NIFTI_1_SIDE or isinstance(source, nibabel.Nifti2Header)
    kind = nibabel.Nifti2Image if needs_nifti_2 else nibabel.Nifti1Image
    header = kind(np.broadcast_to(array.flat[0], stored), np.eye(4), dtype=array.dtype).header
    header.set_slope_inter(1, 0)
    header["descrip"] = SOFTWARE
    header.set_intent("vector" if has_bands else "label")
    if source is not None:  # Field by field, since a form that is not in use need not be valid.
        for name in _FORMS:
            header[name] = source[name]
        header["pixdim"][:4] = source["pixdim"][:4]
        header.set_xyzt_units(_unit_in(source))
    elif place is not None and place.voxel is not None:
        sides, unit = place.voxel.sides, place.voxel.unit
        held = unit if unit in _UNITS or unit is None else "mm"
        sides = np.pad(sides * units.ratio(unit, held), (len(grid) - len(sides), 0), "minimum")
        header["pixdim"][1 : 1 + len(sides)] = sides
        header.set_sform(np.diag([*header["pixdim"][1:4], 1]))
        header.set_xyzt_units(_UNITS.get(held or ""))
    if timing and timing.interval:
        header["pixdim"][4] = timing.interval
        header.set_xyzt_units(_unit_in(header), "sec")
    elif timing and source is not None:
        header["pixdim"][4] = source["pixdim"][4]
    with replacing_file(path) as new, nibabel.openers.ImageOpener(new, "wb") as file:
        header.write_to(file)
        for band in np.moveaxis(array, -1, 0) if has_bands else [array]:
            for frame in frames_of(band):
                nibabel.volumeutils.array_to_file(frame, file, offset=None)


def _unit_in(header: "nibabel.Nifti1Header") -> str:
    """Read only the bits of length, since scanners leave any value in those of time."""
    return dict(enumerate(_UNITS.values(), 1)).get(int(header["xyzt_units"]) % 8, "unknown")


def _load(path: Path) -> "nibabel.Nifti1Image":
    import nibabel

    image = nibabel.load(path, mmap=False)
    if isinstance(image, nibabel.Cifti2Image):
        raise ValueError("it is a CIFTI matrix, and not a picture")
    return image


def _read_window(path: Path, index: lazy.Index) -> HostArray:
    window = np.asarray(_load(path).dataobj[index])
    return window.astype(window.dtype.newbyteorder("="), copy=False)
