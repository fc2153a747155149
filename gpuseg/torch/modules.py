"""A module for each method."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import gpuseg
from gpuseg.algorithms import registry
from gpuseg.algorithms.dpc import api as dpc
from gpuseg.algorithms.ncut import api as ncut
from gpuseg.hierarchy.agglomeration import LearnedMethod
from gpuseg.hierarchy.pipeline import Settings
from gpuseg.torch import batching, stacked
from gpuseg.torch.base import MethodModule, parameters_of
from gpuseg.torch.results import FuzzyBatch, MatteBatch


class _Segmenter(MethodModule):
    """A method that returns labels."""

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, images: Tensor, mask: Tensor | None = None) -> Tensor:
        """Segment each image.

        Parameters
        ----------
        images : Tensor, (N, C, H, W)
            The batch. A method that takes volumes also takes (N, C, D, H, W).
        mask : Tensor, (N, H, W) or (N, 1, H, W)
            True where pixels are valid.

        Returns
        -------
        int32 Tensor, (N, H, W)
            Labels. Each image's start at `start_label`.
        """
        return self._segment(images, mask)

    def _segment(self, images: Tensor, mask: Tensor | None) -> Tensor:
        return batching.stack(self._for_each(images, mask=mask))


class Slic(_Segmenter):
    """`gpuseg.slic` over a batch of pictures or volumes."""

    _method = gpuseg.slic

    @parameters_of(gpuseg.slic)
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)

    def _segment(self, images: Tensor, mask: Tensor | None) -> Tensor:
        if not self._shares_launches(images):
            return super()._segment(images, mask)
        masks = batching.validate_planes(images, mask, "mask")
        return stacked.slic(images, masks, **self._options)


class Felzenszwalb(_Segmenter):
    """`gpuseg.felzenszwalb` over a batch of pictures or volumes."""

    _method = gpuseg.felzenszwalb

    @parameters_of(gpuseg.felzenszwalb)
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)

    def _segment(self, images: Tensor, mask: Tensor | None) -> Tensor:
        if not self._shares_launches(images):
            return super()._segment(images, mask)
        masks = batching.validate_planes(images, mask, "mask")
        return stacked.felzenszwalb(images, masks, **self._options)


class DensityPeaks(MethodModule):
    """`gpuseg.density_peaks` over a batch of pictures."""

    _method = gpuseg.density_peaks

    @parameters_of(gpuseg.density_peaks)
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self, images: Tensor, mask: Tensor | None = None, *, features: Tensor | None = None
    ) -> Tensor:
        """Segment each image.

        Parameters
        ----------
        images : Tensor, (N, C, H, W)
            The batch.
        mask : Tensor, (N, H, W) or (N, 1, H, W)
            True where pixels are valid.
        features : Tensor, (N, D, h, w)
            Each image's feature map, as in `gpuseg.density_peaks`.

        Returns
        -------
        int32 Tensor, (N, H, W)
            Labels. Each image's start at `start_label`.
        """
        return _by_hierarchy(self, dpc.settings, images, features, mask=mask)


def _by_hierarchy(
    module: MethodModule,
    settings_of: Callable[..., Settings],
    images: Tensor,
    features: Tensor | None,
    **planes: Tensor | None,
) -> Tensor:
    labels = None
    if module._shares_launches(images) and all(each is None for each in planes.values()):
        settings = settings_of(**module._options)
        if isinstance(settings.method, LearnedMethod) and settings.method.takes_stacks:
            maps = batching.validate_planes(images, features, "features")
            labels = stacked.hierarchy(images, maps, settings, **module._options)
    if labels is None:
        labels = batching.stack(module._for_each(images, features=features, **planes))
    return labels


class NormalizedCut(MethodModule):
    """`gpuseg.normalized_cut` over a batch of pictures."""

    _method = gpuseg.normalized_cut

    @parameters_of(gpuseg.normalized_cut)
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        images: Tensor,
        mask: Tensor | None = None,
        contours: Tensor | None = None,
        *,
        features: Tensor | None = None,
    ) -> Tensor:
        """Segment each image.

        Parameters
        ----------
        images : Tensor, (N, C, H, W)
            The batch.
        mask : Tensor, (N, H, W) or (N, 1, H, W)
            True where pixels are valid.
        contours : Tensor, (N, H, W) or (N, 1, H, W)
            Each image's contour map, as in `gpuseg.normalized_cut`.
        features : Tensor, (N, D, h, w)
            Each image's feature map, as in `gpuseg.density_peaks`.

        Returns
        -------
        int32 Tensor, (N, H, W)
            Labels. Each image's start at `start_label`.
        """
        return _by_hierarchy(self, ncut.settings, images, features, mask=mask, contours=contours)


class FuzzyCMeans(MethodModule):
    """`gpuseg.fuzzy_cmeans` over a batch of pictures or volumes."""

    _method = gpuseg.fuzzy_cmeans

    @parameters_of(gpuseg.fuzzy_cmeans)
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, images: Tensor, mask: Tensor | None = None) -> FuzzyBatch:
        """Cluster each image on its own.

        Parameters
        ----------
        images : Tensor, (N, C, H, W) or (N, C, D, H, W)
            The batch.
        mask : Tensor, (N, H, W) or (N, 1, H, W)
            True where pixels are valid.

        Returns
        -------
        FuzzyBatch
            Each image's labels and centres, and its memberships on request.
        """
        if self._shares_launches(images) and stacked.has_fuzzy_method(
            self._options["method"], self._options["bias"]
        ):
            masks = batching.validate_planes(images, mask, "mask")
            return stacked.fuzzy_cmeans(images, masks, **self._options)
        results = self._for_each(images, mask=mask)
        centers = batching.stack_bands([result.centers.T for result in results])
        return FuzzyBatch(
            batching.stack([result.labels for result in results]),
            centers.mT.contiguous(),
            torch.tensor([result.n_iter for result in results]),
            torch.tensor([result.converged for result in results]),
            batching.stack([result.bias for result in results]) if self._options["bias"] else None,
            partial(_memberships, results),
        )


def _memberships(results: Sequence[Any]) -> Tensor:
    return batching.stack([result.membership() for result in results])


class BayesianMatting(MethodModule):
    """`gpuseg.bayesian_matting` over a batch of pictures."""

    _method = gpuseg.bayesian_matting

    @parameters_of(gpuseg.bayesian_matting)
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, images: Tensor, trimap: Tensor) -> MatteBatch:
        """Matte each image.

        Parameters
        ----------
        images : Tensor, (N, C, H, W)
            The batch.
        trimap : Tensor, (N, H, W) or (N, 1, H, W)
            Each image's trimap, as in `gpuseg.bayesian_matting`.

        Returns
        -------
        MatteBatch
            Each image's alpha, foreground and background.
        """
        if self._shares_launches(images):
            trimaps = batching.validate_planes(images, trimap, "trimap")
            return stacked.bayesian_matting(images, trimaps, **self._options)
        mattes = self._for_each(images, trimap=trimap)
        return MatteBatch(
            batching.stack([matte.alpha for matte in mattes]),
            batching.stack_bands([matte.foreground for matte in mattes]),
            batching.stack_bands([matte.background for matte in mattes]),
            torch.tensor([matte.converged for matte in mattes]),
        )


class Watershed(MethodModule):
    """`gpuseg.watershed` over a batch of pictures or volumes."""

    _method = gpuseg.watershed

    @parameters_of(gpuseg.watershed)
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)

    def forward(
        self, images: Tensor, markers: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Grow each image's regions.

        Parameters
        ----------
        images : Tensor, (N, C, H, W) or (N, C, D, H, W)
            The batch.
        markers, mask : Tensor, (N, H, W) or (N, 1, H, W)
            Each image's, as in `gpuseg.watershed`.

        Returns
        -------
        int32 Tensor, (N, H, W)
            Each pixel's region.
        """
        return batching.stack(self._for_each(images, markers=markers, mask=mask))


def modules_for_other_methods() -> Iterator[type[MethodModule]]:
    """Yield a module, named after its function, for each method that has none in this file."""
    written = (*MethodModule.__subclasses__(), *_Segmenter.__subclasses__())
    covered = {vars(module).get("_method") for module in written}
    for method in map(registry.method_in, registry.folders()):
        if method in covered:
            continue

        @parameters_of(method)
        def init(self: _Segmenter, *args: Any, **keywords: Any) -> None:
            _Segmenter.__init__(self, *args, **keywords)

        members = {
            "_method": method,
            "__init__": init,
            "__doc__": f"`gpuseg.{method.__name__}` over a batch.",
            "__module__": "gpuseg.torch",  # Where pickle finds it.
        }
        yield type(method.__name__.title().replace("_", ""), (_Segmenter,), members)
