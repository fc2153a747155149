"""From pixels to regions and back, in torch's own operations, so that gradients flow."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from gpuseg.parameters import validation

_CPU_RUN = 1 << 16  # Pixels that are widened at a time, so that they stay in the cache.


def pool(
    features: Tensor,
    labels: Tensor,
    *,
    reduce: Literal["mean", "sum", "max"] = "mean",
    n_regions: int | None = None,
    start_label: int = 1,
) -> Tensor:
    """Reduce features over regions.

    Parameters
    ----------
    features : floating-point Tensor, (N, C, H, W) or (N, C, D, H, W)
        Gradients flow back to it. It may cover the image at a lower resolution, as a network's
        features do: each pixel then has those of the cell that holds its centre.
    labels : integer Tensor, (N, H, W) or (N, D, H, W)
        Each pixel's region.
    reduce : {"mean", "sum", "max"}
        Pixels that tie for a maximum share its gradient equally.
    n_regions : int
        The number of rows. By default they go up to the batch's greatest label.
    start_label : int
        The first label. Lower ones, which mark masked pixels, are left out.

    Returns
    -------
    Tensor, (N, n_regions, C)
        Row r belongs to label ``start_label + r``, and is zero where an image has no such label.
    """
    validation.one_of("reduce", reduce, ("mean", "sum", "max"))
    if not features.is_floating_point():
        raise TypeError(f"features must be floating-point, not {features.dtype}")
    fits = features.ndim == labels.ndim + 1 and features.shape[:1] == labels.shape[:1]
    if not fits or not all(
        0 < a <= b for a, b in zip(features.shape[2:], labels.shape[1:], strict=True)
    ):
        raise ValueError(
            f"features has shape {tuple(features.shape)} and labels {tuple(labels.shape)}; "
            "they must be (N, C, h, w) and (N, H, W), with h and w no greater"
        )
    rows, count = region_rows(labels, start_label, n_regions)
    values, pixels = features.flatten(2), rows.new_ones(()).expand_as(rows)
    if features.shape[2:] != labels.shape[1:]:
        rows, cells, pixels = _overlaps(rows, labels.shape[1:], features.shape[2:])
        values = values.gather(2, cells.expand(-1, values.shape[1], -1))
        values = values if reduce == "max" else values.double() * pixels
    index = rows.expand_as(values)
    shape = *values.shape[:2], count + 1
    if reduce == "max":
        # Torch shares the gradient with a starting value that ties, even one it is told to leave
        # out. Nothing ties with NaN.
        table = values.new_zeros(shape).scatter(2, index, torch.nan)
        table = table.scatter_reduce(2, index, values, "amax", include_self=False)
    else:
        # A large region's sum would lose its last terms in a narrower type.
        table = values.new_zeros(shape, dtype=torch.float64)
        step = values.shape[2] if values.is_cuda else _CPU_RUN
        for places, part in zip(index.split(step, 2), values.split(step, 2), strict=True):
            table.scatter_add_(2, places, part.double())
    if reduce == "mean":
        areas = rows.new_zeros(len(rows), 1, count + 1).scatter_add(2, rows, pixels)
        table = table / areas.clamp(min=1)
    return table[..., 1:].mT.to(features.dtype).contiguous()


def unpool(table: Tensor, labels: Tensor, *, start_label: int = 1) -> Tensor:
    """Give each pixel its region's row of a table.

    Parameters
    ----------
    table : Tensor, (N, n_regions, C) or (nodes, C)
        As `pool` returns it, or with a row for each node of the labels' `region_graph`. Gradients
        flow back to it.
    labels : integer Tensor, (N, H, W) or (N, D, H, W)
        Each pixel's region.
    start_label : int
        The label of the first row.

    Returns
    -------
    Tensor, (N, C, H, W) or (N, C, D, H, W)
        Zero where a label is below `start_label`.
    """
    if table.ndim == 2 and labels.ndim in (3, 4):
        table = _table_of_nodes(table, labels, start_label)
    if table.ndim != 3 or table.shape[:1] != labels.shape[:1]:
        raise ValueError(
            f"table has shape {tuple(table.shape)} and labels {tuple(labels.shape)}; "
            "they must be (N, regions, C) or (nodes, C), and (N, H, W)"
        )
    rows, _ = region_rows(labels, start_label, table.shape[1])
    # The gradient is a sum over each region, so half precision is widened.
    wide = torch.promote_types(table.dtype, torch.float32) if table.requires_grad else table.dtype
    padded = torch.nn.functional.pad(table.mT.to(wide), (1, 0))
    gathered = padded.gather(2, rows.expand(-1, table.shape[2], -1))
    return gathered.unflatten(2, labels.shape[1:]).to(table.dtype)


def _table_of_nodes(nodes: Tensor, labels: Tensor, start_label: int) -> Tensor:
    """Put each image's nodes in the rows of the labels that it has."""
    rows, count = region_rows(labels, start_label, None)
    is_used = rows.new_zeros(len(rows), count + 1, dtype=torch.bool).scatter_(1, rows[:, 0], True)
    places = is_used[:, 1:].nonzero(as_tuple=True)  # Waits for the device.
    if len(nodes) != len(places[0]):
        raise ValueError(
            f"table has {len(nodes)} rows, but the graph of labels has {len(places[0])} nodes"
        )
    return nodes.new_zeros(len(rows), count, nodes.shape[1]).index_put(places, nodes)


def region_rows(labels: Tensor, start_label: int, n_regions: int | None) -> tuple[Tensor, int]:
    """Return each pixel's row, (N, 1, pixels), with row 0 for the masked; and the region count."""
    if labels.is_floating_point():
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    before = validation.integer("start_label", start_label) - 1
    rows = labels.flatten(1)[:, None].to(torch.int64, copy=True).sub_(before).clamp_(min=0)
    needed = int(rows.max())  # Waits for the device.
    if n_regions is not None and validation.integer("n_regions", n_regions, 0) < needed:
        raise ValueError(f"labels has {needed} regions, but there are rows for only {n_regions}")
    return rows, needed if n_regions is None else int(n_regions)


def _overlaps(
    rows: Tensor, shape: Sequence[int], coarse: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each image's pairs of a row and a cell, and their pixels, padded with row 0."""
    cells = rows.new_zeros(())
    for length, count in zip(shape, coarse, strict=True):
        along = (2 * torch.arange(length, device=rows.device) + 1) * count // (2 * length)
        cells = cells[..., None] * count + along
    per_row, per_image = math.prod(coarse), math.prod(coarse) * (int(rows.max()) + 1)
    images = torch.arange(len(rows), device=rows.device)
    keys = rows[:, 0] * per_row + cells.flatten() + images[:, None] * per_image
    runs, lengths = keys.flatten().unique_consecutive(return_counts=True)
    keys, places = runs.unique(return_inverse=True)
    pixels = torch.zeros_like(keys).index_add(0, places, lengths)
    owners = keys // per_image
    slots = torch.arange(len(keys), device=rows.device) - torch.searchsorted(owners, images)[owners]
    padded = rows.new_zeros(3, len(rows), 1, int(slots.max()) + 1)
    padded[:, owners, 0, slots] = torch.stack([keys % per_image // per_row, keys % per_row, pixels])
    return padded[0], padded[1], padded[2]
