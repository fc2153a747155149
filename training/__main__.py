"""Fit the shipped networks on the sets in GPUSEG_DATA, and rewrite their weight files."""

import argparse
from importlib import import_module

from datasets.folders import Missing

FITS = "merge_cost", "matting", "objects"


def main():
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("--only", choices=FITS, help="make just this one of the three files")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        for name in [options.only] if options.only else FITS:
            import_module(f"training.{name}").train(options.seed)
    except Missing as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
