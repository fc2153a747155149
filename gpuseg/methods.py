"""The five public functions: each runs in memory or, given a Dask array, in chunks."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any

from gpuseg.backend import is_dask

_PACKAGES = {
    "bayesian_matting": "matting",
    "density_peaks": "dpc",
    "felzenszwalb": "felzenszwalb",
    "fuzzy_cmeans": "fuzzy",
    "normalized_cut": "ncut",
}


@cache
def __getattr__(name: str) -> Callable[..., Any]:
    """Import only the method that is asked for."""
    if name not in _PACKAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    in_memory = getattr(import_module(f"gpuseg.algorithms.{_PACKAGES[name]}"), name)

    @wraps(in_memory)
    def method(*args: Any, **keywords: Any) -> Any:
        if not is_dask(args[0] if args else keywords.get("image")):
            return in_memory(*args, **keywords)
        bound = inspect.signature(in_memory).bind(*args, **keywords)
        bound.apply_defaults()
        return getattr(import_module("gpuseg.chunked"), name)(**bound.arguments)

    method.__module__ = "gpuseg"  # Where pickle finds it.
    return method
