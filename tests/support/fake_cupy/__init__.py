"""Gate 3: a strict stand-in for CuPy, so that the CUDA backend's own Python runs without a GPU.

Names and signatures come from the real package and values from NumPy. It refuses host arrays,
mixed devices, uninitialised reads and results that vary between runs on a GPU. It counts host
synchronisations, transfers and memory, and sends raw kernels to the emulator.
"""

from tests.support.fake_cupy.machine import machine
from tests.support.fake_cupy.namespace import import_module

__all__ = ["import_module", "machine"]
