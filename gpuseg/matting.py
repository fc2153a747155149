"""Keying a screen, and what goes with `gpuseg.bayesian_matting`: trimaps and composites."""

from gpuseg.algorithms.matting.api import Matte
from gpuseg.algorithms.matting.compositing import composite
from gpuseg.algorithms.matting.foreground.api import layers
from gpuseg.algorithms.matting.keying.api import find_screen, key, trimap_from_screen
from gpuseg.algorithms.matting.keying.keyer import Keyer
from gpuseg.algorithms.matting.keying.shots import Screen
from gpuseg.algorithms.matting.masks.api import refine
from gpuseg.algorithms.matting.trimaps.api import trimap_from_mask

__all__ = [
    "Keyer",
    "Matte",
    "Screen",
    "composite",
    "find_screen",
    "key",
    "layers",
    "refine",
    "trimap_from_mask",
    "trimap_from_screen",
]
