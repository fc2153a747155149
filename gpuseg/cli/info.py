"""``gpuseg info``."""

import platform
import warnings
from importlib import metadata

import gpuseg
from gpuseg.backend.cores import thread_count
from gpuseg.backend.device import choose_gpu, cuda_problem, describe

_PACKAGES = ("numpy", "scipy", "numba", "scikit-image", "cupy", "torch", "dask")


def info() -> None:
    """Show versions, the default device, and why CUDA is unavailable if it is."""
    print(f"gpuseg: {gpuseg.__version__}")
    print(f"python: {platform.python_version()} on {platform.system()} {platform.machine()}")
    installed = {(found.name or "").lower(): found.version for found in metadata.distributions()}
    for name, version in sorted(installed.items()):
        if name.split("-cuda")[0] in _PACKAGES:
            print(f"{name}: {version}")
    print(f"cpu threads: {thread_count()}")
    problem = cuda_problem()
    print("cuda: available" if problem is None else f"cuda: unavailable: {problem.reason}")
    with warnings.catch_warnings(action="ignore"):  # The reason is on the line above.
        print(f"device: {describe(choose_gpu())}")
