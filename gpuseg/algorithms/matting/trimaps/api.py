"""A trimap from a rough mask. These steps are ours.

1. Enlarge the mask, if it is smaller than the picture.
2. Threshold it into sure background, sure foreground and the soft pixels between.
3. Find each connected subject's area.
4. Move both sure sides back by a radius that follows that area, or by less where they are thin.
"""

import math
from typing import Annotated, Any

from gpuseg.algorithms.matting.trimaps.kernels import mask_bands, mask_edges, mask_radii, mask_sides
from gpuseg.algorithms.matting.trimaps.kernels.mask_radii import MIN_RADIUS, BandRule
from gpuseg.algorithms.matting.trimaps.kernels.mask_sides import BLACK, WHITE, Limits
from gpuseg.backend import ArrayT, Backend, Device, DeviceArray, device_context, memory
from gpuseg.imaging import inputs
from gpuseg.imaging.inputs import mattes
from gpuseg.parameters import validation
from gpuseg.parameters.declaration import Bounds, Check, validated

# The radius, as a share of the side of a square with the subject's area. It is empirical: the
# mattes of the alphamatting.com subjects change little around it.
_SUBJECT_SHARE = 0.02
_GUIDED_SHARE = 0.035  # A solve that reads the mask too loses nothing by a wider band.
_CELL_MARGIN = 0.5  # An enlarged mask's edge may be anywhere in one of its own pixels.

# A speck is too small for a pixel with all eight neighbours, or is one pixel of an enlarged mask,
# which interpolation spreads over less than 2x2 of them.
_MIN_AREA = 9
_MIN_CELLS = 4

# A mask's probabilities. If none is so sure, the limits follow its extremes, but not past a half.
_SURE_FOREGROUND = 0.9
_SURE_BACKGROUND = 0.1
HALF = 0.5
UNDER_HALF = 0.499

_ENLARGED_PIXEL_BYTES = 7  # A float32 probability, a side, a mark and the trimap.


def _picture_shape(name: str, shape: Any) -> tuple[int, int]:
    if not hasattr(shape, "__len__") or len(shape) != 2:
        raise ValueError(f"{name} must be the picture's (height, width), not {shape!r}")
    height, width = (validation.integer(name, side, 1) for side in shape)
    inputs.check_size(name, (height, width))
    return height, width


@validated
def trimap_from_mask(
    mask: ArrayT,
    width: Annotated[int | None, Bounds(0)] = None,
    *,
    shape: Annotated[tuple[int, int] | None, Check(_picture_shape)] = None,
    device: Device = None,
) -> ArrayT:
    """Make a trimap from a rough mask of one or more subjects.

    A limb or a gap that is too thin for the unknown band keeps a sure core, and a wire its ridge.
    Fur, tangled hair, and specks and pinholes of under nine pixels are unknown.

    Parameters
    ----------
    mask : array, (h, w)
        A mask, class indices or probabilities. Probabilities between 0.1 and 0.9 are unknown.
    width : int
        Pixels within this distance of those, or of the mask's edge, are unknown too. It counts the
        trimap's pixels. By default each connected subject has its own, 2% of the square root of
        its area and at least 2, and the crest of a thin, blurred part is sure.
    shape : (H, W)
        The picture's shape, if the mask has another resolution or aspect ratio. The mask is
        interpolated, which softens its edges, and the default `width` grows by half a mask pixel.
    device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    uint8 array, (H, W)
        0 for background, 128 for unknown and 255 for foreground.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> mask = np.zeros((32, 32))
    >>> mask[8:24, 8:24] = 1
    >>> trimap = gpuseg.matting.trimap_from_mask(mask, shape=(240, 320))
    >>> trimap.shape, trimap[120, [0, 80, 160]].tolist()
    ((240, 320), [0, 128, 255])
    """
    with device_context(mask, device) as context:
        backend = context.backend
        values, white, extremes = mattes.validate_probability(context, mask)
        enlarged = resized(backend, values, shape or values.shape)
        trimap = trimap_of(backend, enlarged, white, extremes, values.shape, width, is_guided=False)
        return context.from_backend(trimap)


def resized(backend: Backend, values: DeviceArray, shape: tuple[int, ...]) -> DeviceArray:
    if shape == values.shape:
        return values
    needed = _ENLARGED_PIXEL_BYTES * math.prod(shape)
    memory.check_memory(backend, needed, f"a trimap of shape {shape}", "use a smaller shape")
    return mask_sides.resize(backend, values, (shape[0], shape[1]))


def trimap_of(
    backend: Backend,
    values: DeviceArray,
    white: int,
    extremes: inputs.Extremes,
    own_shape: tuple[int, ...],
    width: int | None,
    is_guided: bool,
) -> DeviceArray:
    """Return the trimap of a mask that was `resized`.

    For a solve that `is_guided` by the mask itself, bands are wider and thin parts keep no core.
    """
    sides = mask_sides.sure_sides(
        backend, values, _limits(extremes, white), width is None and not is_guided
    )
    rule = _band_rule(width, own_shape, sides.shape, _GUIDED_SHARE if is_guided else _SUBJECT_SHARE)
    return _add_bands(backend, sides, rule, keeps_cores=not is_guided)


def sure_values(extremes: inputs.Extremes, white: int) -> tuple[float, float]:
    """Return a mask's values for no subject and for all subject. A faint mask has its own."""
    least, greatest = extremes
    low = least if 0 < least < HALF * white else 0
    return low, greatest if HALF * white <= greatest < white else white


def _limits(extremes: inputs.Extremes, white: int) -> Limits:
    least, greatest = (extreme / white for extreme in extremes)
    high = _SURE_FOREGROUND
    if greatest < high:
        high = max(_SURE_FOREGROUND * greatest, HALF)
    low = _SURE_BACKGROUND
    if least > low:
        low = min(least + _SURE_BACKGROUND, UNDER_HALF)
    return Limits(low * white, HALF * white, high * white)


def _band_rule(
    width: int | None, own_shape: tuple[int, ...], shape: tuple[int, ...], share: float
) -> BandRule:
    factors = [max(new / old, 1) for new, old in zip(shape, own_shape, strict=True)]
    min_area = min(max(_MIN_AREA, round(_MIN_CELLS * math.prod(factors))), validation.INDEX_LIMIT)
    if width is not None:
        return BandRule(0, min(width, max(shape), mask_bands.MAX_RADIUS), 0, min_area)
    margin = _CELL_MARGIN * min(max(factors) - 1, mask_bands.MAX_RADIUS)
    return BandRule(share, MIN_RADIUS, margin, min_area)


def _add_bands(
    backend: Backend, sides: DeviceArray, rule: BandRule, keeps_cores: bool
) -> DeviceArray:
    """Return the trimap. The matte needs both sides, so bands that would leave none of one shrink.

    That is rare: it takes a mask riddled with holes. Checking for it waits for the device.
    """
    edges = mask_edges.find_edges(backend, sides)
    radii, farthest = mask_radii.subject_radii(backend, sides, edges, rule)
    if keeps_cores:
        cores = mask_bands.with_bands(backend, sides, edges, radii, farthest)
        mask_radii.narrow_where_thin(backend, sides, edges, rule, cores, radii)
    while True:
        trimap = mask_bands.with_bands(backend, sides, edges, radii, farthest)
        kept = inputs.finite_extremes(backend, trimap, "mask")
        if kept == (BLACK, WHITE) or kept == inputs.finite_extremes(backend, sides, "mask"):
            return trimap
        radii //= 2
