"""``gpuseg fit``."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

import gpuseg
from gpuseg.cli import companions, console, options, paths
from gpuseg.cli.batches import is_gray_rgb
from gpuseg.cli.paths import Output
from gpuseg.io import metadata
from gpuseg.io.reading import read_picture


def fit(
    sources: Annotated[list[Path], Argument(metavar="INPUT", help="Pictures, or a folder.")],
    truth: Annotated[
        Path, Option(help="Labels, with 0 for the backdrop; or a folder with the inputs' stems.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The merger's file, ending in .npz.")],
    unlabelled: Annotated[
        int | None, Option(help="A label that means none, as transparent and negative pixels do.")
    ] = None,
    features: Annotated[
        Path | None, Option(help="A network's feature map as .npy, or a folder with the stems.")
    ] = None,
    rng: Annotated[int, Option(help="Seeds the fit.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Fit a merger to labelled pictures, for the --merger of objects, dpc and ncut."""
    jobs = paths.plan(sources, {}, [])
    files = [job.source for job in jobs]
    if len(files) > 1 and not paths.is_folder(truth):
        raise ValueError(f"several pictures need a folder of truths, and {truth} is not one")
    if len(files) > 1 and features is not None and not paths.is_folder(features):
        raise ValueError(f"several pictures need a folder of features, and {features} is not one")
    read = [*files, *(companions.path_of(truth, job) for job in jobs)]
    paths.check_outputs(read, [Output(output, [".npz"])])

    images, truths, maps = [], [], []
    for job, file in zip(jobs, files, strict=True):
        pixels, axis, _ = read_picture(file)
        images.append(pixels[..., 0] if axis == -1 and is_gray_rgb(pixels) else pixels)
        labels = companions.read_labels(truth, job._replace(place=metadata.place_of(file)))
        truths.append(labels if unlabelled is None else np.ma.masked_equal(labels, unlabelled))
        if features is not None:
            maps.append(companions.read_features(features, job, images[-1], "auto"))
    merger = gpuseg.Merger.fit(images, truths, features=maps or None, rng=rng)
    merger.save(output)

    facts = {name: getattr(merger, name) for name in ("object_size", "score", "shipped_score")}
    words = (
        "objects of {object_size:.0f} pixels; held-out score {score:.2f}, "
        "against {shipped_score:.2f} for the shipped merger"
    )
    console.say(json.dumps(facts) if as_json else f"{output}: {words.format(**facts)}")
