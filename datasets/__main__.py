"""Prepare a public set from its download, in the folder that GPUSEG_DATA names."""

import argparse
import os
from functools import partial
from pathlib import Path

from datasets import alphamatting, bowl, bsds500, kinds, points, scenes

PREPARERS = {
    "bsds500": bsds500.prepare,
    "matting": alphamatting.prepare,
    "fluorescence": scenes.prepare_fluorescence,
    "aerial": scenes.prepare_aerial,
    "stained": scenes.prepare_stained,
    **{kind: partial(kinds.prepare, kind) for kind in kinds.READERS},
    "bowl": bowl.prepare,
    "points": points.prepare,
}


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m datasets", description=__doc__)
    parser.add_argument("name", choices=PREPARERS)
    parser.add_argument("source", type=Path, help="the download, unpacked")
    options = parser.parse_args(arguments)
    if "GPUSEG_DATA" not in os.environ:
        parser.error("set GPUSEG_DATA to the folder for the prepared sets")
    try:
        PREPARERS[options.name](options.source, Path(os.environ["GPUSEG_DATA"]))
    except FileNotFoundError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
