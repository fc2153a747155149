"""One default call of each method, on a photograph of any size, and how two results compare."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

import gpuseg
from datasets.photos import mosaic, tissue

CLASSES = 4


def picture(side):
    return [mosaic(side, side)]


def subject(side):
    """A soft disc over a photograph, and a trimap that leaves 17% unknown."""
    y, x = np.ogrid[:side, :side]
    radius = np.hypot(y / side - 0.5, x / side - 0.5).astype(np.float32)
    alpha = np.clip((0.33 - radius) * 20, 0, 1)[..., None]
    image = mosaic(side, side) * np.float32(0.3) + alpha * np.float32([170, 60, 0])
    return [image.astype(np.uint8), np.uint8(np.digitize(-radius, [-0.35, -0.26]) * 127.5)]


def shot(side):
    """A soft disc of a photograph, and a veil, before an unevenly lit screen."""
    y, x = np.ogrid[:side, :side]
    radius = np.hypot(y / side - 0.5, x / side - 0.6).astype(np.float32)
    alpha = np.clip((0.33 - radius) * 40, 0, 1)[..., None]
    behind = np.float32(0.7 + 0.3 * x / side + 0 * y)[..., None] * np.float32([30, 180, 50])
    veil = behind[side // 4 : side // 2, side // 20 : side // 5]
    veil += 0.4 * (220 - veil)
    front = mosaic(side, side) * np.float32([0.6, 0.3, 0.4]) + np.float32([90, 40, 40])
    return [(behind + alpha * (front - behind)).astype(np.uint8)]


def seeded(side):
    markers = np.zeros((side, side), np.int32)
    markers[9::32, 17::32].flat = np.arange(1, markers.size)
    return [mosaic(side, side), markers]


def channels_first(array):
    return np.ascontiguousarray(np.moveaxis(array, -1, 0)) if array.ndim == 3 else array


def _equal_share(ours, theirs):
    return float((ours == theirs).mean())


def _covering(ours, theirs):
    return gpuseg.metrics.covering(ours, theirs, device="cpu")


def _alpha_closeness(ours, theirs):
    return 1 - float(abs(ours - theirs).max())


def _mean_closeness(ours, theirs):
    return 1 - float(abs(ours - theirs).mean())


@dataclass(frozen=True)
class Method:
    function: str
    module: str
    arguments: tuple
    inputs: Callable  # From a side to host arrays, channels last.
    field: str | None  # Of the result, if that is not itself the array to compare.
    agreement: Callable  # Of two such host arrays; 1 if they are equal.
    least_agreement: float  # Between the backends.
    options: dict = dataclasses.field(default_factory=dict)

    def __call__(self, *arrays, **options):
        function = attrgetter(self.function)(gpuseg)
        return self.main_array(function(*arrays, *self.arguments, **self.options, **options))

    def main_array(self, result):
        return result if self.field is None else getattr(result, self.field)

    def torch_module(self, **options):
        return getattr(gpuseg.torch, self.module)(*self.arguments, **options)

    def batch(self, count, side):
        """Return `count` different pictures as NCHW, and their trimaps if the method takes one."""
        across = int(np.ceil(count**0.5))
        tiles = mosaic(across * side, across * side).reshape(across, side, across, side, 3)
        images = tiles.transpose(0, 2, 4, 1, 3).reshape(-1, 3, side, side)[:count]
        if self.inputs is picture:
            return [np.ascontiguousarray(images)]
        image, trimap = subject(side)
        return [images // 4 + channels_first(image) // 4 * 3, np.stack([trimap] * count)]


METHODS = {
    "felzenszwalb": Method("felzenszwalb", "Felzenszwalb", (), picture, None, _equal_share, 1),
    "ncut": Method("normalized_cut", "NormalizedCut", (), picture, None, _covering, 0.98),
    "dpc": Method("density_peaks", "DensityPeaks", (), picture, None, _covering, 0.98),
    "rrfcm": Method(
        "fuzzy_cmeans", "FuzzyCMeans", (CLASSES,), picture, "labels", _equal_share, 0.999
    ),
    "matting": Method(
        "bayesian_matting", "BayesianMatting", (), subject, "alpha", _alpha_closeness, 0.995
    ),
}
_SCREEN = gpuseg.matting.Screen((0.1, 0.6, 0.17), 0.003, 0.002)
CALLS = METHODS | {  # With those that the sweeps leave out.
    "slic": Method("slic", "Slic", (600,), picture, None, _equal_share, 1),
    "watershed": Method("watershed", "Watershed", (), seeded, None, _equal_share, 1),
    "objects": Method("objects", "Objects", (), lambda n: [tissue(n)], None, _covering, 0.99),
    "key": Method("matting.key", "", (_SCREEN,), shot, "alpha", _mean_closeness, 0.9999),
    **{
        f"{name}-objects": replace(METHODS[name], options={"object_size": 30})
        for name in ("ncut", "dpc")
    },
}


def modules_and_planes(images):
    """Return each method's module, with what its forward takes after the images."""
    trimaps = images.new_zeros(len(images), *images.shape[2:]).byte()
    trimaps[..., 12:], trimaps[..., 24:] = 128, 255
    return [
        (gpuseg.torch.Felzenszwalb(), []),
        (gpuseg.torch.NormalizedCut(), []),
        (gpuseg.torch.DensityPeaks(), []),
        (gpuseg.torch.FuzzyCMeans(3), []),
        (gpuseg.torch.BayesianMatting(), [trimaps]),
    ]
