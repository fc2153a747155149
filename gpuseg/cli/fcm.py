"""``gpuseg fcm``."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from gpuseg.algorithms.fuzzy.api import fuzzy_cmeans
from gpuseg.cli import console, options
from gpuseg.cli.batches import Batch
from gpuseg.cli.paths import Job
from gpuseg.cli.pipeline import Summary
from gpuseg.cli.segmenters import Segmenting
from gpuseg.imaging.inputs import find_layout
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.writing import ARRAY_SUFFIXES


@options.with_options_of(fuzzy_cmeans)
def fcm(
    batch: Batch,
    shared: Segmenting,
    own: dict[str, Any],
    membership: Annotated[
        Path | None, Option(help="Also write memberships: .tif, .npy, .zarr or .nii.gz.")
    ] = None,
    bias_field: Annotated[
        Path | None, Option(help="With --bias, also write the field: .tif, .npy, .zarr or .nii.gz.")
    ] = None,
) -> None:
    if bias_field is not None and not own["bias"]:
        raise ValueError("--bias-field applies only with --bias")

    def segment(
        job: Job, image: HostOrDask, arguments: dict[str, Any]
    ) -> tuple[HostOrDask, Summary]:
        result = fuzzy_cmeans(image, **arguments)
        if own["tol"] and not result.converged:
            console.remark(
                f"{job.source}: the centres were still moving after {own['max_iter']} passes"
            )
        if membership is not None:
            _, axis = find_layout(image, arguments["channel_axis"], "image")
            memberships = np.moveaxis(result.membership(), -1 if axis is None else axis, -1)
            job.write("membership", memberships, has_bands=True)
        if bias_field is not None and result.bias is not None:
            job.write("bias_field", result.bias)
        centers = np.asarray(result.centers)
        words = f"{len(np.unique(centers, axis=0))} classes after {result.n_iter} passes"
        facts = {"centers": centers.tolist(), "converged": result.converged}
        return result.labels, (words, facts)

    output = batch.array_output(membership, ARRAY_SUFFIXES, "-membership")
    field = batch.array_output(bias_field, ARRAY_SUFFIXES, "-bias")
    shared.run(batch, fuzzy_cmeans, own, segment, membership=output, bias_field=field)
