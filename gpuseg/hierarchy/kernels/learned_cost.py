"""The trained merge cost: the log-odds that a boundary between two regions is a true one.

A network with one hidden layer reads the logarithms of ratios of the regions' sums.
``python -m training --only merge_cost`` fits the weights in ``learned_cost.npz``.
"""

from functools import cache
from importlib import resources
from typing import NamedTuple, Self

import numpy as np

from gpuseg.backend import HostArray, constants_in, f32, inline, jit, simd
from gpuseg.backend.simd import LANES, Lanes, load, splat, store, where
from gpuseg.hierarchy import columns
from gpuseg.hierarchy.columns import (
    AFFINITY,
    AREA,
    BRIGHT_INSIDE,
    BROAD_INSIDE,
    CHROMA_INSIDE,
    COLOR,
    DARK_INSIDE,
    EMBEDDING,
    FINE_INSIDE,
    FRAME,
    HISTOGRAMS,
    LENGTH,
    OUTLINE,
    RIDGE,
    SQUARES,
    VOLUME,
    X,
    Y,
)

TERMS = 6 * LANES
HIDDEN = 4 * LANES
FLOOR = 1e-3  # Added to each term: a quarter of an 8-bit level.
# Larger floors, for terms whose small values are only noise.
DARKEST = 0.05
CHI2_FLOOR = 0.01
SHAPE_FLOOR = 0.1
NCUT_GAIN = 1e3  # Lifts Ncut's usual values above the floor.

# The terms are the boundary's means, those of the rest of each region's outline, and then these.
SMALLER = 3 * LANES
REGION_TERMS = 14
LARGER = SMALLER + REGION_TERMS
(
    SIZE,
    RAGGEDNESS,
    SHARED,
    FINE,
    BROAD,
    CHROMA,
    SPREAD,
    LIGHTNESS,
    ON_FRAME,
    DARK_RIDGES,
    BRIGHT_RIDGES,
    BRIGHT_OUTLINE,  # The ridge column gives a term only where it is positive, so for dark lines.
    LIGHTNESS_UNIFORMITY,  # The chance that two of its pixels fall in one bin.
    CHROMA_UNIFORMITY,
) = range(REGION_TERMS)
(
    COLOR_DISTANCE,
    CHROMA_DISTANCE,
    LIGHTNESS_DISTANCE,
    LIGHTNESS_CHI2,
    CHROMA_CHI2,
    TEXTURE_CHI2,
    ORIENTATION_CHI2,
    Y_OFFSET,
    X_OFFSET,
    UNIT,
    PIXELS,
    NCUT,
    SPECTRAL_DISTANCE,
    JOINT_RAGGEDNESS,
    BRIGHT_BOUNDARY,
    SMALLER_LIGHTER,
    SMALLER_DARKER,
    LIGHTNESS_OVERLAP,
    CHROMA_OVERLAP,
    JOINT_SIZE,
) = range(LARGER + REGION_TERMS, TERMS)

# A network is one flat array: each term's HIDDEN weights, and then these.
BIASES = TERMS * HIDDEN
OUTPUTS = BIASES + HIDDEN
SKIPS = OUTPUTS + HIDDEN  # Each term's direct weight.
LOWS = SKIPS + TERMS  # The range of each term in the fit. Beyond it, a term counts as its end.
HIGHS = LOWS + TERMS
OFFSET = HIGHS + TERMS

FOR_CUDA = constants_in(vars())


class Layers(NamedTuple):
    """A network's weights by name. `biases`, `outputs` and `offset` are not for each term."""

    hidden: HostArray  # (TERMS, HIDDEN)
    biases: HostArray
    outputs: HostArray
    skips: HostArray
    lows: HostArray
    highs: HostArray
    offset: HostArray

    @classmethod
    def from_weights(cls, weights: HostArray) -> Self:
        """Return views of the flat `weights`."""
        hidden, *rest = np.split(weights, [BIASES, OUTPUTS, SKIPS, LOWS, HIGHS, OFFSET])
        return cls(hidden.reshape(TERMS, HIDDEN), *rest)

    def flat(self) -> HostArray:
        return np.concatenate([np.ravel(each) for each in self], dtype=np.float32)


def names_between(constants: dict[str, float], first: str, last: str) -> list[str]:
    """Return the names of a run of constants, in lower case and in the order of their values."""
    declared = list(constants)
    block = declared[declared.index(first) : declared.index(last) + 1]
    return [name.lower() for name in sorted(block, key=constants.__getitem__)]


def term_names() -> list[str]:
    """Return the networks' inputs in order, named after the constants that place them."""
    edge = names_between(columns.FOR_CUDA, "LENGTH", "RIDGE")
    region = names_between(FOR_CUDA, "SIZE", "CHROMA_UNIFORMITY")
    blocks = {
        "boundary": edge,
        "smaller_outline": edge,
        "larger_outline": edge,
        "smaller": region,
        "larger": region,
        "pair": names_between(FOR_CUDA, "COLOR_DISTANCE", "JOINT_SIZE"),
    }
    return [f"{owner}.{name}" for owner, block in blocks.items() for name in block]


@cache
def network(name: str) -> HostArray:
    """Return the float32 weights for the log2 of the terms."""
    with resources.files(__package__).joinpath("learned_cost.npz").open("rb") as file:
        return np.load(file)[name]


def linear(slopes: dict[int, float], offset: float) -> HostArray:
    """Return the weights of a plain sum of the log2 of some terms."""
    weights = np.zeros(OFFSET + 1, np.float32)
    weights[SKIPS + np.array(list(slopes))] = list(slopes.values())
    weights[LOWS:HIGHS], weights[HIGHS:OFFSET], weights[OFFSET] = -np.inf, np.inf, offset
    return weights


@inline
def block_of(rows: HostArray, row: int, first: int) -> Lanes:
    return load(rows, row * rows.shape[1] + first)


@inline
def _describe(
    nodes: HostArray, node: int, length: float, unit: float, out: HostArray, at: int
) -> Lanes:
    """Write a region's own terms, and return its mean colour."""
    area, perimeter = nodes[node, AREA], max(nodes[node, OUTLINE + LENGTH], length)
    means = block_of(nodes, node, 0) / area
    color = where(simd.lane_numbers() >= COLOR, means, 0)
    out[at + SIZE] = area / unit
    out[at + RAGGEDNESS] = perimeter / np.sqrt(area)
    out[at + SHARED] = length / perimeter
    out[at + FINE] = nodes[node, FINE_INSIDE] / area
    out[at + BROAD] = nodes[node, BROAD_INSIDE] / area
    out[at + CHROMA] = nodes[node, CHROMA_INSIDE] / area
    out[at + SPREAD] = np.sqrt(max(nodes[node, SQUARES] / area - simd.total(color * color), f32(0)))
    out[at + LIGHTNESS] = max(nodes[node, COLOR] / area, f32(0)) + f32(DARKEST)
    out[at + ON_FRAME] = nodes[node, FRAME] / np.sqrt(area) + f32(SHAPE_FLOOR)
    out[at + DARK_RIDGES] = nodes[node, DARK_INSIDE] / area
    out[at + BRIGHT_RIDGES] = nodes[node, BRIGHT_INSIDE] / area
    return color


@inline
def _chi2(p: Lanes, q: Lanes) -> Lanes:
    return (p - q) * (p - q) / (p + q + 1e-6)


@inline
def fill_terms(
    nodes: HostArray, a: int, b: int, edges: HostArray, edge: int, unit: float, out: HostArray
) -> None:
    """Write the log2 of the terms to `out`. Areas are measured against `unit`."""
    if nodes[b, AREA] < nodes[a, AREA]:
        a, b = b, a
    area_a, area_b, length = nodes[a, AREA], nodes[b, AREA], edges[edge, LENGTH]
    boundary = block_of(edges, edge, 0)
    store(out, 0, boundary / length)
    out[LENGTH] = length
    for block, node in ((1, a), (2, b)):
        rest = max(nodes[node, OUTLINE + LENGTH] - length, f32(0))
        # A little of this boundary stands in for an outline that has no other.
        store(
            out,
            block * LANES,
            (block_of(nodes, node, OUTLINE) - boundary + boundary / length) / (rest + f32(1)),
        )
        out[block * LANES + LENGTH] = rest + f32(1)

    step = _describe(nodes, a, length, unit, out, SMALLER) - _describe(
        nodes, b, length, unit, out, LARGER
    )
    is_first = simd.lane_numbers() < LANES // 2
    for block in range(2):  # Lightness, then chroma.
        p = block_of(nodes, a, HISTOGRAMS + block * LANES) / area_a
        q = block_of(nodes, b, HISTOGRAMS + block * LANES) / area_b
        out[LIGHTNESS_CHI2 + block] = simd.total(_chi2(p, q)) + f32(CHI2_FLOOR)
        out[SMALLER + LIGHTNESS_UNIFORMITY + block] = simd.total(p * p)
        out[LARGER + LIGHTNESS_UNIFORMITY + block] = simd.total(q * q)
        out[LIGHTNESS_OVERLAP + block] = simd.total(p * q) + f32(CHI2_FLOOR)
    grain = _chi2(
        block_of(nodes, a, HISTOGRAMS + 2 * LANES) / area_a,
        block_of(nodes, b, HISTOGRAMS + 2 * LANES) / area_b,
    )
    lighter = nodes[a, COLOR] / area_a - nodes[b, COLOR] / area_b
    diameter = np.sqrt(area_a + area_b)
    out[COLOR_DISTANCE] = np.sqrt(simd.total(step * step))
    out[CHROMA_DISTANCE] = np.sqrt(simd.total(where(simd.lane_numbers() > COLOR, step * step, 0)))
    out[LIGHTNESS_DISTANCE] = abs(lighter)
    out[TEXTURE_CHI2] = simd.total(where(is_first, grain, 0)) + f32(CHI2_FLOOR)
    out[ORIENTATION_CHI2] = simd.total(where(is_first, 0, grain)) + f32(CHI2_FLOOR)
    out[Y_OFFSET] = abs(nodes[a, Y] / area_a - nodes[b, Y] / area_b) / diameter + f32(SHAPE_FLOOR)
    out[X_OFFSET] = abs(nodes[a, X] / area_a - nodes[b, X] / area_b) / diameter + f32(SHAPE_FLOOR)
    out[UNIT] = unit
    out[PIXELS] = area_a
    cut = edges[edge, AFFINITY]
    out[NCUT] = f32(NCUT_GAIN) * (
        cut / (nodes[a, VOLUME] + f32(1e-6)) + cut / (nodes[b, VOLUME] + f32(1e-6))
    )
    out[SPECTRAL_DISTANCE] = 0
    if nodes.shape[1] > EMBEDDING:
        apart = block_of(nodes, a, EMBEDDING) / area_a - block_of(nodes, b, EMBEDDING) / area_b
        out[SPECTRAL_DISTANCE] = np.sqrt(simd.total(apart * apart))
    out[JOINT_RAGGEDNESS] = (
        nodes[a, OUTLINE + LENGTH] + nodes[b, OUTLINE + LENGTH] - f32(2) * length
    ) / diameter + f32(SHAPE_FLOOR)
    out[BRIGHT_BOUNDARY] = -out[RIDGE]
    out[SMALLER + BRIGHT_OUTLINE] = -out[LANES + RIDGE]
    out[LARGER + BRIGHT_OUTLINE] = -out[2 * LANES + RIDGE]
    out[SMALLER_LIGHTER], out[SMALLER_DARKER] = lighter, -lighter
    out[JOINT_SIZE] = (area_a + area_b) / unit
    for at in range(0, TERMS, LANES):
        store(out, at, simd.log2(simd.maximum(load(out, at), 0) + FLOOR))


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
    """Return the cost of merging across `edge`. `terms` is scratch space."""
    fill_terms(nodes, a, b, edges, edge, unit, terms)
    return evaluate(weights, terms)


@inline
def evaluate(weights: HostArray, terms: HostArray) -> float:
    """Return the network's output. It limits the `terms` in place."""
    for at in range(0, TERMS, LANES):
        term = simd.maximum(load(terms, at), load(weights, LOWS + at))
        store(terms, at, simd.minimum(term, load(weights, HIGHS + at)))
    total = splat(0)
    for first in range(0, HIDDEN, 2 * LANES):
        low, high = load(weights, BIASES + first), load(weights, BIASES + first + LANES)
        other_low = other_high = splat(0)
        for i in range(0, TERMS, 2):  # Two sums at once hide the time that an addition takes.
            at = i * HIDDEN + first
            low += terms[i] * load(weights, at)
            high += terms[i] * load(weights, at + LANES)
            other_low += terms[i + 1] * load(weights, at + HIDDEN)
            other_high += terms[i + 1] * load(weights, at + HIDDEN + LANES)
        total += simd.maximum(low + other_low, 0) * load(weights, OUTPUTS + first)
        total += simd.maximum(high + other_high, 0) * load(weights, OUTPUTS + first + LANES)
    for at in range(0, TERMS, LANES):
        total += load(terms, at) * load(weights, SKIPS + at)
    return simd.total(total) + weights[OFFSET]
