"""From ids on the working grid to smooth outlines on the picture's own."""

import numpy as np

from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, f32, inline, local, u64
from gpuseg.imaging.grid import Shape
from gpuseg.imaging.resampling import Axis

_cuda = CudaFile(__file__, Shape)


def enlarge(
    backend: Backend,
    ids: DeviceArray,
    inside: DeviceArray,
    axes: tuple[Axis, ...],
    mask: DeviceArray | None,
) -> DeviceArray:
    """Interpolate `inside`. Where it passes a half, give the id that weighs most, and else -1."""
    out = backend.xp.empty([axis.length for axis in axes], np.int32)
    positions = np.concatenate([axis.positions for axis in (Axis(1, 1), *axes)[-3:]])
    backend.launch(
        interpolate_ids,
        out.size,
        ids=ids.reshape(-1),
        inside=inside.reshape(-1),
        small=Shape.of(inside.shape),
        positions=backend.xp.asarray(positions),
        shape=Shape.of(out.shape),
        mask=None if mask is None else mask.reshape(-1),
        out=out.reshape(-1),
        cost=2,
    )
    return out


@inline
def _between(position: float, length: int) -> tuple[int, int, float]:
    lower = int(position)
    return lower, min(lower + 1, length - 1), position - f32(lower)


@_cuda.cpu_impl
def interpolate_ids(
    start: int,
    stop: int,
    ids: HostArray,
    inside: HostArray,
    small: Shape,
    positions: HostArray,
    shape: Shape,
    mask: HostArray | None,
    out: HostArray,
) -> None:
    depth, height, width = shape
    lines, shares = local((4,), np.int64), local((4,), np.float32)
    owners, weights = local((8,), np.int32), local((8,), np.float32)
    count = 4 if small.depth > 1 else 2
    for row in range(start // width, (stop - 1) // width + 1):
        z0, z1, dz = _between(positions[row // height], small.depth)
        y0, y1, dy = _between(positions[depth + row % height], small.height)
        for i in range(count):
            lines[i] = ((z1 if i & 2 else z0) * small.height + (y1 if i & 1 else y0)) * small.width
            shares[i] = (dz if i & 2 else f32(1) - dz) * (dy if i & 1 else f32(1) - dy)
        last, is_plain = -1, False
        for x in range(max(start - row * width, 0), min(stop - row * width, width)):
            x0, x1, dx = _between(positions[u64(depth + height + x)], small.width)
            if x0 != last:
                last, is_plain = x0, True
                for i in range(count):
                    owners[2 * i] = ids[u64(lines[i] + x0)]
                    owners[2 * i + 1] = ids[u64(lines[i] + x1)]
                    is_plain &= (owners[2 * i] == owners[0]) & (owners[2 * i + 1] == owners[0])
            best = owners[0]
            if not is_plain:
                total = most = f32(0)
                for i in range(2 * count):
                    weights[i] = shares[i >> 1] * (dx if i & 1 else f32(1) - dx)
                    total += weights[i] * inside[u64(lines[i >> 1] + (x1 if i & 1 else x0))]
                best = -1
                for i in range(2 * count if total > 0.5 else 0):
                    weight = f32(0)
                    for j in range(2 * count):
                        weight += weights[j] if owners[j] == owners[i] else f32(0)
                    if owners[i] >= 0 and weight > most:
                        best, most = owners[i], weight
            at = u64(row * width + x)
            out[at] = best if mask is None or mask[at] else -1
