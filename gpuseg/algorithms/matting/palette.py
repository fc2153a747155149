"""The colour clusters of each side, found once from a small sample on the host."""

import numpy as np

from gpuseg.algorithms.matting.levels import Level
from gpuseg.backend import Array, Backend
from gpuseg.imaging.mattes import BACKGROUND, FOREGROUND, UNKNOWN

CLUSTERS = 8  # On each side: the background's come first, and together they fill the lanes.

_SAMPLES = 2000
_NEAR = 4  # Pixels of the top level.
_UNUSED = 1e6  # A colour that is never the nearest.


def find_palette(backend: Backend, top: Level) -> Array:
    """Return the centres, (3, 2 * CLUSTERS), of the known colours near the unknown area."""
    from scipy.ndimage import maximum_filter

    colour, state = backend.to_host(top.colour), backend.to_host(top.state)  # Waits for the device.
    near = maximum_filter(state == UNKNOWN, 2 * _NEAR + 1)
    palette = np.full((2, CLUSTERS, 3), _UNUSED, np.float32)
    for centres, side in zip(palette, (BACKGROUND, FOREGROUND), strict=True):
        chosen = np.flatnonzero((state == side) & near)
        chosen = chosen if chosen.size else np.flatnonzero(state == side)
        samples = colour.reshape(3, -1)[:, chosen[:: 1 + chosen.size // _SAMPLES]]
        found = _split(samples.astype(np.float64)) if chosen.size else [np.zeros(3)]
        centres[: len(found)] = found
    return backend.xp.asarray(np.ascontiguousarray(palette.reshape(-1, 3).T))


def _split(samples: Array) -> list[Array]:
    """Orchard and Bouman's method: halve the most spread cluster across its main axis."""

    def describe(members: Array) -> tuple[float, Array, Array, Array]:
        mean = members.mean(axis=1)
        centred = members - mean[:, None]
        spreads, axes = np.linalg.eigh(centred @ centred.T)
        return spreads[-1] / np.sqrt(members.shape[1]), mean, members, axes[:, -1] @ centred > 0

    clusters = [describe(samples)]
    while len(clusters) < CLUSTERS:
        clusters.sort(key=lambda cluster: cluster[0])
        if clusters[-1][0] < 1e-9:
            break
        _, _, members, half = clusters.pop()
        clusters += [describe(members[:, half]), describe(members[:, ~half])]
    return [mean for _, mean, _, _ in clusters]
