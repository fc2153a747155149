"""What the GPU-less gates need, and what happens without it."""

import os
import platform
import shutil
from importlib import import_module

import pytest


def missing(reason):
    """Skip for a user. Fail under GPUSEG_REQUIRE_GATES, which CI sets."""
    if os.environ.get("GPUSEG_REQUIRE_GATES"):
        pytest.fail(f"a required check cannot run: {reason}")
    pytest.skip(reason)


def require_module(name, remedy):
    try:
        return import_module(name)
    except ImportError as error:
        missing(f"{name} is not available ({error}): {remedy}")


def require_dinov2():
    from datasets import backbones

    require_module("torch", "pip install torch")
    require_module("transformers", "install the 'test' extra")
    try:
        backbones.model(backbones.DINO)
    except OSError as error:
        missing(f"DINOv2 cannot be downloaded: {error}")


def require_cupy():
    """Return the real CuPy, which imports without a driver."""
    return require_module("cupy", "install the 'gates' extra")


def require_host_compiler():
    if platform.system() != "Linux" or not shutil.which("g++"):
        missing("the emulator needs Linux and g++ 11 or later")


def require_simulator():
    require_cupy()
    if platform.machine() != "x86_64" or not all(map(shutil.which, ("gcc", "g++", "nm"))):
        missing("the simulator needs x86-64 Linux, binutils, and gcc and g++ 12 or later")
