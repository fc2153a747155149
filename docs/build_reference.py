"""Build the API reference from the docstrings: ``python docs/build_reference.py [FOLDER]``."""

import sys
import warnings
from pathlib import Path

import pdoc

import gpuseg

warnings.filterwarnings("error", "Found .* does not resolve")
for name in gpuseg.__all__:  # pdoc sees only the names that have been loaded.
    getattr(gpuseg, name)
pdoc.render.configure(docformat="numpy", show_source=False)
pdoc.pdoc("gpuseg", "gpuseg.torch", output_directory=Path(*sys.argv[1:2] or ["build/reference"]))
