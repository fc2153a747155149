"""Matching a clean plate to a shot, when the camera has moved a little or its exposure has changed.

Phase correlation gives the shift, and Lucas and Kanade's method an affine map, from coarse to fine.
Each band then gets a gain and an offset. All the fits are robust, since the subject hides a part of
the view. The thresholds are ours and empirical.
"""

import numpy as np
from scipy import ndimage

from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.keying.kernels.plate_warp import warped
from gpuseg.algorithms.matting.keying.screens import length_of
from gpuseg.backend import Backend, DeviceArray, HostArray

_PIXELS = 10_000, 600_000  # Of the levels that are compared.
_MIN_SIDE = 24
_MAX_SHIFT = 0.06  # Of a side.
_CANDIDATES, _POINTS = 8000, 1500  # The map is fitted at the steepest of so many points.
_REGIONS = 6  # Each way. All get as many, or one pattern could mislead the fit.
_STEPS, _TIGHTENING = 5, 0.6
_DAMPING = 1e-4  # Of a step, so that what the view leaves open stays as it is.
_MAX_COST = 0.6  # A map must bring the median residual down to this share.
_GAINS = 2 ** np.linspace(-1, 1, 71)
_SAME_GAIN, _SAME_RAY = 0.025, 0.12  # In its logarithm, and as an angle.
_MIN_SUPPORT = 0.3  # An equal exposure stands if it has this share of the best gain's support.
_BORDER, _BORDER_WEIGHT = 0.1, 4  # The top and the sides seldom show the subject.
_OFFSET_RIDGE = 1e-3
_MIN_RESIDUAL = 0.003  # Also the least change of colour that is worth making.

# A map's steps: two shifts, a turn, a zoom, and two shears. The top level frees them in that order.
_MOVES = np.array(
    [
        [0, 0, 1, 0, 0, 0],
        [0, 0, 0, 0, 0, 1],
        [0, 1, 0, -1, 0, 0],
        [1, 0, 0, 0, 1, 0],
        [0, 1, 0, 1, 0, 0],
        [1, 0, 0, 0, -1, 0],
    ]
)
_FREEDOMS = 3, 4, 6
_NO_MAP = np.eye(2, 3)
_NO_TONES = np.array([[1.0] * 3, [0.0] * 3])


def matched(
    backend: Backend, shot: DeviceArray, plate: DeviceArray, mask: DeviceArray | None
) -> DeviceArray:
    """Return the `plate` in the `shot`'s position and exposure. This waits for the device.

    Both are stacks of one picture.
    """
    if min(shot.shape[1:3]) < _MIN_SIDE:
        return plate
    pyramids = _pyramid(backend, shot, mask), _pyramid(backend, plate, None)
    (scale, own), (_, empty) = pyramids[0][0], pyramids[1][0]
    mapping = np.column_stack([np.eye(2), scale * _shift(own, empty)])
    tones = _tones(own, empty, _on_level(mapping, scale))
    for (scale, own), (_, empty) in zip(*pyramids, strict=True):
        points = _steepest(empty)
        found = _on_level(mapping, scale)
        for freedoms in _FREEDOMS if empty is pyramids[1][0][1] else _FREEDOMS[-1:]:
            found = _aligned(own, empty, points, found, tones, freedoms)
        mapping = _on_level(found, 1 / scale)
    tones = _tones(own, empty, found)
    costs = [
        np.median(length_of(_at(own, points) - _toned(_at(empty, _mapped(each, points)), tones)))
        for each in (found, _NO_MAP)
    ]
    if not costs[0] < _MAX_COST * costs[1]:
        mapping, tones = _NO_MAP, _tones(own, empty, _NO_MAP)
    return warped(backend, shot, plate, mapping, tones)


def _pyramid(
    backend: Backend, values: DeviceArray, mask: DeviceArray | None
) -> list[tuple[int, HostArray]]:
    """Return the size of each level's pixels, and its planes, the coarsest first."""
    level, scale = Level.from_values(backend, values, None, mask=mask), 1
    found = []
    while True:
        size = level.height * level.width
        is_top = size < 4 * _PIXELS[0] or min(level.height, level.width) < 2 * _MIN_SIDE
        if size <= _PIXELS[1] or is_top:
            found.append((scale, backend.to_host(level.color)[level.interior][:, 0]))
        if is_top:
            return found[::-1]
        level, scale = level.halved(backend), 2 * scale


def _on_level(mapping: HostArray, scale: float) -> HostArray:
    """A map takes (y, x, 1) in the shot, from the picture's corner, to (y, x) in the plate."""
    return np.asarray(mapping / (1, 1, scale))


def _mapped(mapping: HostArray, points: HostArray) -> HostArray:
    return np.asarray(np.einsum("ij,jn->in", mapping[:, :2], points) + mapping[:, 2:])


def _at(planes: HostArray, points: HostArray) -> HostArray:
    """Return the (n, 3) colours at (2, n) points."""
    bands = [
        ndimage.map_coordinates(each, points - 0.5, order=1, mode="nearest") for each in planes
    ]
    return np.stack(bands, axis=1)


def _toned(colors: HostArray, tones: HostArray) -> HostArray:
    return np.asarray(colors * tones[0] + tones[1])


def _weights(residuals: HostArray, allowances: HostArray) -> HostArray:
    """Return Geman and McClure's weights. The subject may cover over half of the points."""
    lengths = length_of(residuals)
    limits = 3 * np.quantile(lengths, 0.25) + _MIN_RESIDUAL + allowances
    return np.asarray((1 + (lengths / limits) ** 2) ** -2)


def _scattered(planes: HostArray, count: int) -> HostArray:
    """Return the centres of some pixels off the border."""
    ends = np.array(planes.shape[1:])[:, None] - 1
    return np.asarray(np.random.default_rng(0).integers(1, ends, (2, count)) + 0.5)


def _steepest(planes: HostArray) -> HostArray:
    points = _scattered(planes, _CANDIDATES)
    y, x = points.astype(int)
    steps = planes[:, y + 1, x] - planes[:, y - 1, x], planes[:, y, x + 1] - planes[:, y, x - 1]
    regions = y * _REGIONS // planes.shape[1] * _REGIONS + x * _REGIONS // planes.shape[2]
    order = np.lexsort((np.square(steps).sum(axis=(0, 1)), regions))
    later = np.append(regions[order], [-1] * (_POINTS // _REGIONS**2))[-_CANDIDATES:]
    return points[:, order[regions[order] != later]]  # The last of each region.


def _shift(shot: HostArray, plate: HostArray) -> HostArray:
    shape = np.array(shot.shape[1:])
    window = np.outer(*map(np.hanning, shape)) ** 0.25  # A flat one: the subject is in the middle.
    own, empty = (np.fft.rfft2(window * (g - g.mean())) for g in (shot.sum(0), plate.sum(0)))
    cross = empty * own.conj()
    peaks = np.fft.irfft2(cross / (abs(cross) + abs(cross).mean() / 100 + 1e-12), shape.tolist())
    down, across = (np.arange(-reach, reach + 1) for reach in (_MAX_SHIFT * shape).astype(int))
    near = peaks[down[:, None], across]
    y, x = np.unravel_index(near.argmax(), near.shape)
    return np.array([down[y], across[x]]) * (near.max() > 0)


def _aligned(
    shot: HostArray,
    plate: HostArray,
    points: HostArray,
    mapping: HostArray,
    tones: HostArray,
    freedoms: int,
) -> HostArray:
    """Take Gauss-Newton steps from `mapping`, at `points` of the plate."""
    side = max(plate.shape)
    slopes = [
        _at(plate, points + step) - _at(plate, points - step) for step in np.eye(2)[..., None]
    ]
    places = np.vstack([points / side - 0.5, np.ones(points.shape[1])])
    rows = np.einsum("inc,jn->ncij", tones[0] * slopes / 2, places).reshape(-1, 3, 6)
    rows = np.einsum("nci,ki->nck", rows, _MOVES[:freedoms])
    allowances = length_of(np.hstack(slopes))  # What an error of two pixels would leave.
    wanted, to_places = _toned(_at(plate, points), tones), np.diag([1 / side, 1 / side, 1])
    to_places[:2, 2] = -0.5
    for _ in range(_STEPS):
        square = np.vstack([mapping, (0, 0, 1)])
        residuals = _at(shot, _mapped(np.linalg.pinv(square)[:2], points)) - wanted
        weighted = rows * _weights(residuals, allowances)[:, None, None]
        normal = np.einsum("nci,ncj->ij", weighted, rows)
        normal += (_DAMPING * normal.trace() + 1e-12) * np.eye(freedoms)
        step = np.linalg.solve(normal, np.einsum("nci,nc->i", weighted, residuals))
        allowances *= _TIGHTENING
        mapping = mapping + (step @ _MOVES[:freedoms]).reshape(2, 3) @ to_places @ square
    return mapping


def _tones(shot: HostArray, plate: HostArray, mapping: HostArray) -> HostArray:
    """Return each band's gain, then its offset."""
    points = _scattered(shot, 2 * _POINTS)
    own, empty = _at(shot, points), _at(plate, _mapped(mapping, points))
    lengths = length_of(own) + _MIN_RESIDUAL, length_of(empty) + _MIN_RESIDUAL
    angles = length_of(own / lengths[0][:, None] - empty / lengths[1][:, None])
    down, across = points / np.array(shot.shape[1:])[:, None]
    is_border = (down < _BORDER) | (abs(across - 0.5) > 0.5 - _BORDER)
    agrees = abs(np.log(lengths[0] / lengths[1]) - np.log(_GAINS)[:, None]) < _SAME_GAIN
    agrees &= angles < _SAME_RAY
    support = (agrees * np.where(is_border, _BORDER_WEIGHT, 1)).sum(axis=1)
    best = len(_GAINS) // 2
    best = best if support[best] >= _MIN_SUPPORT * support.max() else int(support.argmax())
    if agrees[best].mean() < _BORDER / 2:  # Next to nothing of the view shows.
        return _NO_TONES

    weights = agrees[best] * 1.0
    for _ in range(_STEPS):  # Least squares, with a ridge on the offset.
        x, y, xx, xy = (np.average(v, 0, weights) for v in (empty, own, empty**2, empty * own))
        spread = xx + _MIN_RESIDUAL**2 - x * x / (1 + _OFFSET_RIDGE)
        gains = (xy + _GAINS[best] * _MIN_RESIDUAL**2 - x * y / (1 + _OFFSET_RIDGE)) / spread
        tones = np.array([gains, (y - gains * x) / (1 + _OFFSET_RIDGE)])
        residuals = own - _toned(empty, tones)
        limit = 3 * np.median(length_of(residuals[agrees[best]])) + _MIN_RESIDUAL
        weights = (1 + (length_of(residuals) / limit) ** 2) ** -2
    is_worthwhile = np.median(length_of(_toned(empty, tones) - empty)) > _MIN_RESIDUAL
    return tones if is_worthwhile else _NO_TONES
