"""Where CuPy differs from NumPy, beyond its names and signatures."""

import inspect
import re
from functools import cache

import numpy as np

# These must read a size or a range back from the device.
SYNCHRONISING = {
    *("nonzero", "flatnonzero", "argwhere", "compress", "unique", "bincount", "histogram"),
    *("repeat", "isin", "quantile", "percentile"),
}
# These need no device array among their arguments.
CREATING = {"arange", "empty", "eye", "full", "linspace", "ones", "zeros"}
# Thrust copies the keys, and needs a second buffer for keys and indices.
SORTING = {"argsort", "sort", "unique"}


def sort_scratch_bytes(keys):
    return keys.size * (2 * keys.itemsize + 8)


def check_repeatable(name, args, kwargs):
    """Refuse what CuPy computes with float atomics or an unordered scan."""
    first = args[0] if args else None
    if name == "cumsum" and first.dtype.kind == "f":
        raise TypeError("a float cumsum may vary between runs on a GPU")
    if name == "bincount" and (len(args) > 1 or kwargs.get("weights") is not None):
        raise TypeError("a weighted bincount varies between runs on a GPU")


def check_signature(real, args, kwargs):
    """Raise TypeError unless the real function, method or class takes these arguments."""
    if type(real).__name__ == "ufunc":
        if unknown := set(kwargs) - {"out", "dtype", "casting"}:
            raise TypeError(f"CuPy's ufuncs do not take {unknown}")
        if any(isinstance(arg, (list, tuple)) for arg in args):
            raise TypeError("CuPy's ufuncs do not take lists")
    elif (signature := _signature(real)) is not None:
        signature.bind(*args, **kwargs)


@cache
def _signature(real):
    try:
        return inspect.signature(real)
    except ValueError:
        pass
    # Cython puts the signature, with C types, on the docstring's first line.
    header = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", (real.__doc__ or "").split("\n")[0])
    if header is None:
        return None
    untyped = re.sub(r"\b[\w.]+ (?=\w+(=|,|$))", "", header[1])
    return inspect.signature(eval(f"lambda {untyped}: 0"))


def is_numpy_type(value):
    """Whether CuPy simply re-exports this: a dtype, a constant, or a function of dtypes."""
    return isinstance(value, (type, float)) or value in (None, np.can_cast, np.result_type)
