"""The public class, and its file."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from gpuseg.algorithms.objects import with_merger
from gpuseg.backend import HostArray, InputArray, device_context
from gpuseg.hierarchy.fitted_cost import FittedCost, Purpose
from gpuseg.hierarchy.kernels import guide_cost
from gpuseg.hierarchy.kernels.learned_cost import OFFSET, Layers, term_names
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.imaging.ranges import DataRange
from gpuseg.io.atomic import replacing_file
from gpuseg.parameters import validation
from gpuseg.parameters.common import Progress, Seed
from gpuseg.parameters.declaration import validated

_VERSION = 1
_VERSION_KEY = "gpuseg_merger_version"
_FOR_EACH_INPUT = "hidden", "skips", "lows", "highs"
# The networks that a merger may lack, with their inputs. Each one's name starts its arrays' names.
_OPTIONAL = {"backdrop": with_merger.term_names, "guide": guide_cost.term_names}
_FIELDS = "object_size", "bands", "working_diameter", "unit", "purpose", "score", "shipped_score"


@dataclass(frozen=True, eq=False)
class Merger(FittedCost):
    """A merge cost for one kind of picture, with its scale and where to stop.

    Make one with `fit` or `load`. Pass it as `merger` to `gpuseg.objects`, `gpuseg.density_peaks`,
    `gpuseg.normalized_cut`, `gpuseg.spectral.hierarchy` or `gpuseg.regions.merge`.
    """

    score: float
    """From 0 to 1: its panoptic quality on each half of the pictures, if fitted on the other.

    With features, if it was fitted with them.
    """
    shipped_score: float
    """The same for the shipped cost, with `object_size` or with no options, whichever is higher."""

    @classmethod
    @validated
    def fit(
        cls,
        images: Sequence[InputArray] | InputArray,
        truths: Sequence[InputArray] | InputArray,
        *,
        features: Sequence[InputArray] | InputArray | None = None,
        rng: Seed = 0,
        channel_axis: ChannelAxis = "auto",
        data_range: DataRange = None,
        progress: Progress = None,
    ) -> Self:
        """Fit the merge cost to labelled pictures, in seconds and on the CPU.

        Parameters
        ----------
        images : array, or list of arrays
            Pictures of one kind, at one magnification and with the same bands.
        truths : array, (H, W), or list of arrays
            Their labels. Touching objects have different ones, and 0 is the backdrop. Negative or
            masked pixels are unlabelled.
        features : array, or list of arrays
            Each picture's feature map, as in `gpuseg.density_peaks`. The merger then also learns
            how far to trust that network, for the calls that pass its features.
        rng : int or numpy.random.Generator
            Seeds the fit.
        channel_axis, data_range : optional
            As in `gpuseg.felzenszwalb`.
        progress : callable
            As in `gpuseg.felzenszwalb`.

        Returns
        -------
        Merger
            It has the shipped weights, if those score plainly better on the held-out labels.

        Examples
        --------
        >>> import gpuseg, skimage.data
        >>> bricks = skimage.data.brick()[:160, :160]
        >>> truth = gpuseg.density_peaks(bricks, object_size=40)
        >>> merger = gpuseg.Merger.fit(bricks, truth)
        >>> merger.bands, merger.score > merger.shipped_score - 0.05
        (1, True)
        """
        from threadpoolctl import threadpool_limits

        from gpuseg.fitting.truths import LabelledPicture
        from gpuseg.fitting.tuning import tune

        given: list[Any] = [images, truths, features]
        if len(getattr(truths, "shape", ())) == 2:
            given = [each if isinstance(each, list | tuple) else [each] for each in given]
        count = len(given[0])
        given[2] = count * [None] if features is None else given[2]
        for name, each in ("truth", given[1]), ("feature map", given[2]):
            if len(each) != count or not count:
                raise ValueError(
                    f"each image needs one {name}, but there are {count} and {len(each)}"
                )
        # The matrices are small, and on a busy machine BLAS's threads mostly wait for each other.
        with device_context(None, "cpu") as context, threadpool_limits(1, "blas"):
            pictures = [
                LabelledPicture.from_arrays(context, image, truth, channel_axis, data_range, cells)
                for image, truth, cells in zip(*given, strict=True)
            ]
            if len(bands := sorted({each.stack.channels for each in pictures})) > 1:
                raise ValueError(f"the images must have the same number of bands, not {bands}")
            cost, score, shipped_score = tune(context, pictures, validation.generator(rng))
        return cls(**vars(cost), score=score, shipped_score=shipped_score)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the merger to a file, which every later version of gpuseg will read.

        Parameters
        ----------
        path : str or Path
            It gets plain arrays, in NumPy's NPZ format.
        """
        arrays = _named(self.weights, term_names())
        for name, terms in _OPTIONAL.items():
            if (weights := getattr(self, name)) is not None:
                arrays |= _named(weights, terms(), f"{name}_")
        arrays |= {name: getattr(self, name) for name in _FIELDS}
        arrays |= {"keeps_finder": self.keeps_finder, _VERSION_KEY: _VERSION}
        with replacing_file(Path(path)) as new, new.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file of `save` or ``gpuseg fit``. It can run no code.

        Parameters
        ----------
        path : str or Path
            The file.

        Returns
        -------
        Merger
            It gives the results that it gave when it was saved.
        """
        with open(path, "rb") as file:
            try:
                arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
                if (version := int(arrays[_VERSION_KEY])) <= _VERSION:
                    return cls._from_arrays(arrays)
            except Exception as error:  # Damage has its own error in zipfile, zlib and NumPy.
                raise ValueError(f"{path} is damaged, or is not a gpuseg merger") from error
        raise ValueError(f"{path} is a merger of format {version}; upgrade gpuseg to read it")

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Any]) -> Self:
        fields = {name: arrays[name].item() for name in _FIELDS}
        fields["keeps_finder"] = bool(arrays.get("keeps_finder", False))
        for name, terms in _OPTIONAL.items():
            if any(key.startswith(f"{name}_") for key in arrays):
                fields[name] = _weights(arrays, terms(), f"{name}_")
        found = cls(weights=_weights(arrays, term_names()), **fields)
        sizes = found.object_size, found.working_diameter, found.unit, found.bands
        if not (found.purpose in get_args(Purpose) and all(0 < n < math.inf for n in sizes)):
            raise ValueError("a value is out of range")
        return found


def _named(weights: HostArray, terms: list[str], prefix: str = "") -> dict[str, Any]:
    """Return a network's arrays, for those of its `terms` that it reads."""
    layers = Layers.from_weights(weights)
    rows = np.flatnonzero(layers.hidden.any(axis=1) | (layers.skips != 0))
    arrays = layers._asdict() | {"inputs": np.array(terms)}
    arrays |= {name: arrays[name][rows] for name in (*_FOR_EACH_INPUT, "inputs")}
    return {prefix + name: array for name, array in arrays.items()}


def _weights(arrays: dict[str, Any], terms: list[str], prefix: str = "") -> HostArray:
    """Undo `_named`."""
    weights = np.zeros(OFFSET + 1, np.float32)
    rows = [terms.index(name) for name in arrays[prefix + "inputs"]]
    for name, layer in Layers.from_weights(weights)._asdict().items():
        place = rows if name in _FOR_EACH_INPUT else slice(None)
        layer[place] = arrays[prefix + name].reshape(layer[place].shape)
    if not np.isfinite(weights).all():
        raise ValueError("a weight is not finite")
    return weights
