"""Fit the shipped networks on the sets in GPUSEG_DATA, and rewrite their weight files."""

import argparse
from importlib import import_module

from datasets.folders import Missing

RESUMABLE = "matting", "masks", "keying"
FITS = "merge_cost", "guide", *RESUMABLE, "objects"


def main():
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("--only", choices=FITS, help="make just this one of the files")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--resume", action="store_true", help="make a short fit, from the shipped weights"
    )
    options = parser.parse_args()
    if options.resume and options.only not in RESUMABLE:
        parser.error(f"--resume needs --only with one of: {', '.join(RESUMABLE)}")
    extra = {"resume": True} if options.resume else {}
    try:
        for name in [options.only] if options.only else FITS:
            import_module(f"training.{name}").train(options.seed, **extra)
    except Missing as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
