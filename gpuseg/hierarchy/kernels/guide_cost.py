"""The merge cost with a network's features: the trained cost, and a guide's correction to it.

The guide is a second network of the same form, whose weights follow the first's. It reads the same
terms, but those of the regions' tokens take the place of their outlines'.
"""

from functools import cache
from importlib import resources

import numpy as np

from gpuseg.backend import HostArray, constants_in, f32, inline, jit, simd
from gpuseg.backend.simd import LANES, load, splat, store
from gpuseg.hierarchy import columns
from gpuseg.hierarchy.columns import (
    AREA,
    COMPONENTS,
    DIRECTION,
    EDGE_COLUMNS,
    LENGTH,
    OFFSET,
    OUTLINE,
    TOKEN_OUTLINE,
    TOKEN_SQUARE,
    TOKEN_STEP,
    TOKENS,
)
from gpuseg.hierarchy.kernels import learned_cost
from gpuseg.hierarchy.kernels.learned_cost import block_of

GUIDE = learned_cost.OFFSET + 1  # Where its weights start.

_FLOOR = 3e-3
_SUMS = 3  # Of a boundary's tokens.
_PICTURES = 8  # Values of the whole picture.

# The terms, from the second block on. Each region has these,
REGION_TERMS = 4 + _SUMS
SPREAD, SQUARE, ENERGY, STEP, REST_DISTANCE, REST_CONTRAST, REST_EDGE = range(REGION_TERMS)
SMALLER = LANES
LARGER = SMALLER + REGION_TERMS
# and the pair these.
(
    BOUNDARY_DISTANCE,
    BOUNDARY_CONTRAST,
    BOUNDARY_EDGE,
    MEAN_STEP,
    TOKEN_AREA,
    MEAN_DISTANCE,
    EXPLAINED,
    AGREEMENT,
    VARIANCE,
    LEADING,
    CAPTURED,
    UNLIKENESS,  # One less the cosine of their mean tokens,
    LIKENESS,  # and one more.
    DISTANCE,
    OFFSET_DISTANCE,
    FISHER_RATIO,
    WARD,
    PLAIN_COST,
) = range(LARGER + REGION_TERMS, learned_cost.SMALLER)

_CONSTANTS = constants_in(vars())


@cache
def network(name: str) -> HostArray:
    """Return a shipped guide. ``python -m training --only guide`` fits them."""
    with resources.files(__package__).joinpath("guide_cost.npz").open("rb") as file:
        return np.load(file)[name]


def term_names() -> list[str]:
    """Return the guide's inputs in order."""
    region = learned_cost.names_between(_CONSTANTS, "SPREAD", "REST_EDGE")
    own = [f"{owner}_tokens.{name}" for owner in ("smaller", "larger") for name in region]
    pair = learned_cost.names_between(_CONSTANTS, "BOUNDARY_DISTANCE", "PLAIN_COST")
    own += [f"tokens.{name}" for name in pair]
    names = learned_cost.term_names()
    names[SMALLER : learned_cost.SMALLER] = own
    return names


@inline
def _products(nodes: HostArray, a: int, b: int, first: int) -> tuple[float, float, float]:
    """Return the squares of two regions' mean components, and their product."""
    pp = qq = pq = splat(0)
    for at in range(TOKENS + first, TOKENS + first + COMPONENTS, LANES):
        p, q = block_of(nodes, a, at) / nodes[a, AREA], block_of(nodes, b, at) / nodes[b, AREA]
        pp, qq, pq = pp + p * p, qq + q * q, pq + p * q
    return simd.total(pp), simd.total(qq), simd.total(pq)


@inline
def _describe(
    nodes: HostArray, node: int, edges: HostArray, edge: int, square: float, out: HostArray, at: int
) -> None:
    area, length = nodes[node, AREA], edges[edge, LENGTH]
    out[at + SPREAD] = max(nodes[node, TOKENS + TOKEN_SQUARE] / area - square, f32(0))
    out[at + SQUARE] = square
    out[at + STEP] = nodes[node, TOKENS + TOKEN_STEP] / area
    rest = max(nodes[node, OUTLINE + LENGTH] - length, f32(0)) + f32(1)
    for c in range(_SUMS):
        shared = edges[edge, EDGE_COLUMNS + c]
        others = nodes[node, TOKEN_OUTLINE + c] - shared
        out[at + REST_DISTANCE + c] = (others + shared / length) / rest


@jit
def fill_terms(
    weights: HostArray,
    nodes: HostArray,
    a: int,
    b: int,
    edges: HostArray,
    edge: int,
    unit: float,
    out: HostArray,
) -> None:
    """Write the guide's inputs to `out`: the plain cost, and the log2 of the other terms."""
    plain = learned_cost.cost(weights, nodes, a, b, edges, edge, unit, out)
    if nodes[b, AREA] < nodes[a, AREA]:
        a, b = b, a
    area_a, area_b = nodes[a, AREA], nodes[b, AREA]
    out[SMALLER + ENERGY], out[LARGER + ENERGY], product = _products(nodes, a, b, OFFSET)
    out[OFFSET_DISTANCE] = out[SMALLER + ENERGY] + out[LARGER + ENERGY] - f32(2) * product
    square_a, square_b, product = _products(nodes, a, b, DIRECTION)
    _describe(nodes, a, edges, edge, square_a, out, SMALLER)
    _describe(nodes, b, edges, edge, square_b, out, LARGER)
    for c in range(_SUMS):
        out[BOUNDARY_DISTANCE + c] = edges[edge, EDGE_COLUMNS + c] / edges[edge, LENGTH]
    for c in range(_PICTURES):
        out[MEAN_STEP + c] = nodes[b, TOKENS + columns.MEAN_STEP + c] / area_b
    cosine = product / np.sqrt(square_a * square_b + f32(1e-12))
    distance = square_a + square_b - f32(2) * product
    out[UNLIKENESS], out[LIKENESS], out[DISTANCE] = f32(1) - cosine, f32(1) + cosine, distance
    out[FISHER_RATIO] = distance / (out[SMALLER + SPREAD] + out[LARGER + SPREAD] + f32(0.05))
    out[WARD] = distance * area_a * area_b / ((area_a + area_b) * unit)
    for at in range(SMALLER, learned_cost.SMALLER, LANES):
        store(out, at, simd.log2(simd.maximum(load(out, at), 0) + _FLOOR))
    out[PLAIN_COST] = plain


@jit
def cost(
    weights: HostArray,
    nodes: HostArray,
    a: int,
    b: int,
    edges: HostArray,
    edge: int,
    unit: float,
    terms: HostArray,
) -> float:
    """As `learned_cost.cost`."""
    fill_terms(weights, nodes, a, b, edges, edge, unit, terms)
    plain: float = terms[PLAIN_COST]
    return plain + learned_cost.evaluate(weights[GUIDE:], terms)
