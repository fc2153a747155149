"""FRFCM (Lei et al., 2018): FCM between a morphological filter and a median of the memberships."""

from dataclasses import replace

from gpuseg.algorithms.fuzzy.passes import Points
from gpuseg.backend import Array, Backend
from gpuseg.imaging import morphology


def reconstructed(
    backend: Backend, points: Points, shape: tuple[int, ...], mask: Array | None
) -> Points:
    """Open, then close, each channel by reconstruction."""
    planes = points.planes.copy()
    for plane in planes[:, : points.size]:
        opened = morphology.open_by_reconstruction(backend, plane.reshape(shape), mask)
        plane[:] = -morphology.open_by_reconstruction(backend, -opened, mask).reshape(-1)
    return replace(points, planes=planes)


def filter_memberships(
    backend: Backend, points: Points, shape: tuple[int, ...], memberships: Array
) -> None:
    for plane in memberships[:, : points.size]:
        # The pixel's own value decides where every median is zero, as beside a mask.
        plane[:] = morphology.median(backend, plane.reshape(shape)).reshape(-1) + 1e-6 * plane
    memberships *= points.counted / backend.xp.maximum(memberships.sum(axis=0), 1e-30)
