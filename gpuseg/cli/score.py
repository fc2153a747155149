"""``gpuseg score``."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from gpuseg import io
from gpuseg.cli import companions, options
from gpuseg.cli.paths import Job
from gpuseg.imaging.inputs import check_same_shape
from gpuseg.io import metadata

_MEASURES = (
    "covering",
    "probabilistic_rand_index",
    "variation_of_information",
    "undersegmentation_error",
    "segmentation_accuracy",
    "adjusted_rand_index",
    "f_measure",
)


def score(
    labels: Annotated[Path, Argument(help="A label image.")],
    truths: Annotated[list[Path], Argument(help="Label images, or BSDS500 .mat files.")],
    iou_threshold: Annotated[
        float, Option(help="Two objects match if their intersection over union is over this.")
    ] = 0.5,
    mask: options.Mask = None,
    as_json: options.Json = False,
    device: options.Device = None,
) -> None:
    """Score a segmentation against one or several ground truths."""
    from gpuseg import metrics

    ours = io.read_labels(labels)
    job = Job(labels, {}, metadata.place_of(labels))
    theirs: list[Any] = []
    for path in truths:
        is_several = path.suffix.lower() == ".mat"
        theirs += io.read_truths(path) if is_several else [companions.read_labels(path, job)]
    valid = None if mask is None else companions.read_mask(mask, job)
    # A file of objects often calls its background nodata, and false objects there must count.
    outlined = [np.ma.where(np.ma.getdata(each) == 0, 0, each) for each in theirs]
    matches = metrics.object_scores(
        ours, outlined, iou_threshold=iou_threshold, mask=valid, device=device
    )
    for each in filter(np.ma.is_masked, (ours, *theirs)):
        check_same_shape("a truth", each.shape, ours.shape)
        if valid is not None:
            check_same_shape("mask", valid.shape, ours.shape)
        unmasked = ~np.ma.getmaskarray(each)
        valid = unmasked if valid is None else valid & unmasked
    ours, *theirs = (np.ma.filled(each, 0) for each in (ours, *theirs))
    scores = {
        name: getattr(metrics, name)(ours, theirs, mask=valid, device=device) for name in _MEASURES
    }
    scores |= {f"object_{name}": value for name, value in matches._asdict().items()}
    lines = (f"{name}: {value:.5f}" for name, value in scores.items())
    print(json.dumps(scores) if as_json else "\n".join(lines))
