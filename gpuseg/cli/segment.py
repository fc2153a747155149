"""The segmenting commands."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpuseg
from gpuseg import io
from gpuseg.backend import Array
from gpuseg.cli import files, options
from gpuseg.io.writing import ARRAY_SUFFIXES, LABEL_SUFFIXES, PICTURE_SUFFIXES, write_bands


def felzenszwalb(
    source: options.Input,
    output: options.Labels,
    scale: Annotated[float, Option(help="k, in 0-255 units. Larger gives larger regions.")] = 300,
    sigma: Annotated[float, Option(help="The blur applied first, in pixels.")] = 0.8,
    min_size: Annotated[int, Option(help="Smaller regions join a neighbour.")] = 20,
    connectivity: Annotated[int | None, Option(help="4 or 8 neighbours. Default: 8.")] = None,
    color_space: Annotated[str, Option(help="native or lab.")] = "native",
    overlay: options.Overlay = None,
    mask: options.Mask = None,
    channel_axis: options.ChannelAxis = "auto",
    data_range: options.DataRange = None,
    start_label: options.StartLabel = 1,
    device: options.Device = None,
) -> None:
    """Segment by Felzenszwalb and Huttenlocher's graph method."""
    settings: dict[str, Any] = {"connectivity": connectivity, "color_space": color_space}
    method = partial(gpuseg.felzenszwalb, scale=scale, sigma=sigma, min_size=min_size, **settings)
    _run(method, source, output, overlay, mask, channel_axis, data_range, start_label, device)


def ncut(
    source: options.Input,
    output: options.Labels,
    n_segments: Annotated[int | None, Option(help="Exactly this many regions.")] = None,
    overlay: options.Overlay = None,
    mask: options.Mask = None,
    channel_axis: options.ChannelAxis = "auto",
    data_range: options.DataRange = None,
    start_label: options.StartLabel = 1,
    device: options.Device = None,
) -> None:
    """Segment by Normalized Cuts."""
    method = partial(gpuseg.normalized_cut, n_segments=n_segments)
    _run(method, source, output, overlay, mask, channel_axis, data_range, start_label, device)


def dpc(
    source: options.Input,
    output: options.Labels,
    n_clusters: Annotated[int | None, Option(help="Exactly this many regions.")] = None,
    overlay: options.Overlay = None,
    mask: options.Mask = None,
    channel_axis: options.ChannelAxis = "auto",
    data_range: options.DataRange = None,
    start_label: options.StartLabel = 1,
    device: options.Device = None,
) -> None:
    """Segment by density peaks."""
    method = partial(gpuseg.density_peaks, n_clusters=n_clusters)
    _run(method, source, output, overlay, mask, channel_axis, data_range, start_label, device)


def fcm(
    source: options.Input,
    output: options.Labels,
    n_clusters: Annotated[int, Option(help="The number of classes.")],
    method: Annotated[str, Option(help="rrfcm, fcm, flicm, frfcm, or a comparator.")] = "rrfcm",
    m: Annotated[float, Option("--m", help="The fuzzifier, above 1.")] = 2.0,
    max_iter: Annotated[int, Option(help="The most passes to make.")] = 100,
    tol: Annotated[float, Option(help="The move, in standard deviations, that ends it.")] = 1e-3,
    rng: options.Rng = 0,
    membership: Annotated[Path | None, Option(help="Also write memberships: .tif or .npy.")] = None,
    overlay: options.Overlay = None,
    mask: options.Mask = None,
    channel_axis: options.ChannelAxis = "auto",
    data_range: options.DataRange = None,
    start_label: options.StartLabel = 1,
    device: options.Device = None,
) -> None:
    """Sort pixels into colour classes by RRFCM or fuzzy c-means."""
    files.check_outputs([source, mask, output, overlay], [(membership, ARRAY_SUFFIXES)])

    def segment(image: Array, **common: Any) -> Array:
        result = gpuseg.fuzzy_cmeans(
            image, n_clusters, method=method, m=m, max_iter=max_iter, tol=tol, rng=rng, **common
        )
        if tol and not result.converged:
            print(f"gpuseg: the centres were still moving after {max_iter} passes", file=sys.stderr)
        if membership is not None:
            write_bands(membership, result.membership())
        return result.labels

    _run(segment, source, output, overlay, mask, channel_axis, data_range, start_label, device)


def _run(
    method: Callable[..., Array],
    source: Path,
    output: Path,
    overlay: Path | None,
    mask: Path | None,
    channel_axis: str,
    data_range: tuple[float, float] | None,
    start_label: int,
    device: str | None,
) -> None:
    files.check_outputs([source, mask], [(output, LABEL_SUFFIXES), (overlay, PICTURE_SUFFIXES)])
    image, axis = files.read_picture(source, channel_axis)
    counted = None if mask is None else files.read_mask(mask)
    common: dict[str, Any] = {"channel_axis": axis, "data_range": data_range, "device": device}
    labels = method(image, mask=counted, start_label=start_label, **common)
    io.write_labels(output, labels)
    if overlay is not None:
        io.write_image(overlay, gpuseg.regions.overlay(labels, image, mask=counted, **common))
    print(f"{output}: {int(labels.max()) - start_label + 1} regions")
