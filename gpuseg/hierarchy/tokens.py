"""A network's features, as the merge cost reads them: alike in width and scale for any backbone.

Each token is scaled to unit length, centred, and projected on its picture's first principal
components. Those come from a few block means, the landmarks, so the map stays on its device.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from gpuseg.backend import Backend, DeviceArray, HostArray, ceil_div
from gpuseg.backend.arrays import flat
from gpuseg.backend.simd import LANES
from gpuseg.hierarchy import columns
from gpuseg.hierarchy.columns import COMPONENTS, DIRECTION, EDGE_COLUMNS, OFFSET, TOKENS
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.kernels import tokens as kernels
from gpuseg.hierarchy.kernels.raster import Raster
from gpuseg.imaging.inputs.feature_maps import FeatureMaps
from gpuseg.imaging.stacks import NeedsSingleCalls

_MIN_SIDE = 6  # Of a token, in working pixels. A finer map is averaged.
_LANDMARKS = 64
_MAX_MEASUREMENTS = 8  # So few channels, as of a depth map, mean their values and not a direction.
_FLOOR = 0.05  # Of the landmarks' variance: a token so near the mean has no sure direction.
_LEADING = 4  # Components.
# Fisher's ratio of the variance between blocks to that within them is 1 for noise.
_MIN_RATIO, _DEVIATIONS = 1.25, 4
_ROUNDING = 1e-11  # Of a squared length, in float32.


class _Spectrum(NamedTuple):
    """Of one picture's tokens."""

    mean: HostArray
    basis: HostArray  # (C, COMPONENTS), over the tokens' root mean square.
    floor: float
    variance: float  # As a share of their mean square.
    leading: float  # The share of the landmarks' variance in the first components.

    @classmethod
    def from_landmarks(cls, means: HostArray, squares: HostArray, sizes: HostArray) -> Self | None:
        """Return None for constant tokens, and for those no more like their neighbours than any."""
        shares, count = sizes / sizes.sum(), len(sizes)
        mean, square = shares @ means, float(shares @ squares)
        centered = means - mean.astype(np.float32)
        gram = centered @ centered.T
        between = float(shares @ gram.diagonal())
        within = max(square - mean @ mean - between, 0)
        if between <= _ROUNDING * square:
            return None
        chance = _DEVIATIONS * math.sqrt(2 / ((count - 1) * np.count_nonzero(centered.any(axis=0))))
        if between / (count - 1) < (_MIN_RATIO + chance) * within / max(sizes.sum() - count, 1):
            return None

        gains = 1 / np.sqrt(gram.diagonal() + 2 * _FLOOR * between)  # So that none dominates.
        values, vectors = np.linalg.eigh(gram * np.outer(gains, gains))
        rank = min(int(np.count_nonzero(values > 1e-5 * values[-1])), COMPONENTS)
        mixtures = gains[:, None] * vectors[:, -rank:] / np.sqrt(values[-rank:] * square)
        basis = np.zeros((len(mean), COMPONENTS), np.float32)
        basis[:, :rank] = centered.T @ mixtures
        leading = values[-_LEADING:].sum() / values.sum()
        return cls(mean, basis, _FLOOR * between / square, (between + within) / square, leading)


class Tokens(NamedTuple):
    rows: DeviceArray  # (pictures, h, w, TOKEN_COLUMNS)
    density: tuple[float, float]  # Tokens for each working pixel, down and across.
    spectra: list[_Spectrum]

    @classmethod
    def from_maps(cls, backend: Backend, maps: FeatureMaps | None, factor: float) -> Self | None:
        """Return the tokens of pictures shrunk by `factor`, or None if the maps say nothing.

        This waits for the device.
        """
        if maps is None:
            return None
        xp = backend.xp
        _, *cells, channels = maps.values.shape
        sides = [side / factor for side in maps.covered]
        grid = [min(n, math.ceil(side / _MIN_SIDE)) for n, side in zip(cells, sides, strict=True)]
        block = max(math.sqrt(math.prod(grid) / _LANDMARKS), 2)
        blocks = [min(max(round(n / block), 1), _LANDMARKS) for n in grid]
        is_unfit = xp.zeros(1, np.int32)
        tokens, _ = _pooled(backend, maps.values, grid, channels > _MAX_MEASUREMENTS, is_unfit)
        landmarks = _pooled(backend, tokens, blocks, False, is_unfit)
        means, squares, unfit = backend.all_to_host(*landmarks, is_unfit)  # Waits.
        if unfit[0]:
            raise ValueError("features holds NaN, infinity or values beyond 1e18; replace them")

        lengths = (np.diff(np.arange(k + 1) * n // k) for n, k in zip(grid, blocks, strict=True))
        sizes = np.outer(next(lengths), next(lengths)).ravel()
        found = [
            _Spectrum.from_landmarks(own.reshape(len(sizes), -1), square.ravel(), sizes)
            for own, square in zip(means, squares, strict=True)
        ]
        spectra = [each for each in found if each is not None]
        if not spectra:
            return None
        if len(spectra) < len(found):
            raise NeedsSingleCalls
        rows = xp.empty((*tokens.shape[:3], columns.TOKEN_COLUMNS), np.float32)
        backend.launch(
            kernels.project_tokens,
            math.prod(tokens.shape[:3]),
            tokens=flat(tokens),
            raster=Raster(*tokens.shape[1:]),
            means=xp.asarray(np.concatenate([each.mean for each in spectra], dtype=np.float32)),
            bases=xp.asarray(np.concatenate([each.basis.ravel() for each in spectra])),
            floors=xp.asarray(np.array([each.floor for each in spectra], np.float32)),
            rows=flat(rows),
            cost=channels,
        )
        return cls(rows, (grid[0] / sides[0], grid[1] / sides[1]), spectra)

    def sums(self, backend: Backend, nodes: DeviceArray, starts: Sequence[int]) -> DeviceArray:
        """Return the sums over small regions. Each picture's `nodes` follow its start."""
        pictures = np.arange(len(starts), dtype=np.int32).repeat(np.diff([*starts, len(nodes)]))
        sums = backend.xp.empty((len(nodes), columns.TOKEN_COLUMNS), np.float32)
        backend.launch(
            kernels.sample_tokens,
            len(nodes),
            nodes=flat(nodes),
            node_width=nodes.shape[1],
            pictures=backend.xp.asarray(pictures),
            rows=flat(self.rows),
            raster=Raster(*self.rows.shape[1:]),
            y_scale=self.density[0],
            x_scale=self.density[1],
            sums=flat(sums),
            cost=32,
        )
        return sums

    def attached(
        self, picture: int, graph: FeatureGraph, sums: HostArray, unit: float
    ) -> FeatureGraph:
        """Return a picture's `graph` with the columns of its regions' `sums` of tokens."""
        a, b, areas, lengths = graph.a, graph.b, graph.areas, graph.edges[:, columns.LENGTH]
        means, totals = sums / areas[:, None], sums.sum(axis=0)
        directions = means[:, DIRECTION:OFFSET]
        distances = np.square(directions[a] - directions[b]).sum(axis=1)
        shares = lengths / lengths.sum()
        usual = shares @ distances + 1e-6
        edges = np.zeros((len(a), 2 * EDGE_COLUMNS), np.float32)
        edges[:, :EDGE_COLUMNS] = graph.edges
        edges[:, columns.TOKEN_DISTANCE] = lengths * distances
        edges[:, columns.TOKEN_CONTRAST] = lengths * np.sqrt(distances / usual)
        steps = means[:, columns.TOKEN_STEP]
        edges[:, columns.TOKEN_EDGE] = lengths * (steps[a] + steps[b]) / 2

        # What tells the guide how far to trust this map.
        cues = np.log([distances + 3e-3, graph.edges[:, columns.BROAD_EDGE] / lengths + 1e-3])
        cues -= (cues @ shares)[:, None]
        (xx, xy), (_, yy) = cues * shares @ cues.T
        spectrum, square = self.spectra[picture], totals[columns.TOKEN_SQUARE] + 1e-12
        whole = {
            columns.MEAN_STEP: totals[columns.TOKEN_STEP] / square,
            columns.TOKEN_AREA: 1 / (math.prod(self.density) * unit),
            columns.MEAN_DISTANCE: usual,
            columns.EXPLAINED: areas @ np.square(directions).sum(axis=1) / square,
            columns.AGREEMENT: 1 + xy / np.sqrt(xx * yy + 1e-12),
            columns.VARIANCE: spectrum.variance,
            columns.LEADING: spectrum.leading,
            columns.CAPTURED: totals[columns.TOKEN_ENERGY] / areas.sum() / spectrum.variance,
        }
        nodes = np.zeros((len(areas), TOKENS + columns.TOKEN_COLUMNS), np.float32)
        nodes[:, : graph.nodes.shape[1]], nodes[:, TOKENS:] = graph.nodes, sums
        nodes[:, TOKENS + np.array(list(whole))] = np.outer(areas, list(whole.values()))
        return FeatureGraph(a, b, nodes, edges).with_outlines()


def _pooled(
    backend: Backend, cells: DeviceArray, grid: Sequence[int], is_unit: bool, is_unfit: DeviceArray
) -> tuple[DeviceArray, DeviceArray]:
    squares = backend.xp.empty((len(cells), *grid), np.float32)
    width = ceil_div(cells.shape[-1], LANES) * LANES
    tokens = backend.xp.empty((*squares.shape, width), np.float32)
    backend.launch(
        kernels.pool_tokens,
        squares.size,
        cells=flat(cells),
        source=Raster(*cells.shape[1:]),
        target=Raster(*tokens.shape[1:]),
        is_unit=is_unit,
        tokens=flat(tokens),
        squares=flat(squares),
        is_unfit=is_unfit,
        cost=ceil_div(cells.size, 4 * squares.size),
    )
    return tokens, squares
