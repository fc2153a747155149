"""A take is the frames between two cuts. They share a range and a screen, whose light may change.

These steps are ours, and their thresholds are empirical.
"""

from typing import NamedTuple, Self

import numpy as np

from gpuseg.algorithms.matting.kernels.color_difference import Backing
from gpuseg.algorithms.matting.keying import screens
from gpuseg.algorithms.matting.keying.backdrop import Backdrop
from gpuseg.algorithms.matting.keying.kernels import screen_vote
from gpuseg.algorithms.matting.keying.screens import length_of
from gpuseg.backend import Backend, DeviceArray, HostArray

# At a cut, samples jump by so much, and so large a share of the screen's or the subject's do.
_SCREEN_JUMP, _SUBJECT_JUMP, _JUMPED = 0.06, 0.1, 0.6
_MIN_SUBJECT = 0.05  # Of the frame. A smaller one can move its own width between frames.
_SAME_SCREEN = 0.15  # The greatest distance between its colours in two frames.


class Take(NamedTuple):
    """The screen, as the host last saw it."""

    backdrop: Backdrop
    light: screens.Light
    colors: HostArray  # The means of that frame's samples.

    @classmethod
    def of(cls, backend: Backend, backdrop: Backdrop, samples: HostArray) -> Self:
        """This waits for the device."""
        field, sums = backend.all_to_host(backdrop.fit.field, backdrop.fit.sums)
        colors = screens.mean_colors(samples)
        return cls(backdrop, screens.Light(field, colors, sums[..., 3] > 0), colors)

    def is_cut(self, samples: HostArray, is_next: bool) -> bool:
        """Return whether a frame shows another screen or, if it `is_next`, another subject."""
        colors, (field, _, is_screen) = screens.mean_colors(samples), self.light
        jumps = length_of(colors - self.colors)
        if (jumps[is_screen] > _SCREEN_JUMP).sum() > _JUMPED * is_screen.sum():
            return True
        from_screen = np.maximum(length_of(colors - field), length_of(self.colors - field))
        share = max(float(np.mean(from_screen > _SUBJECT_JUMP)), _MIN_SUBJECT)
        return is_next and bool(np.mean(jumps > _SUBJECT_JUMP) > _JUMPED * share)

    def followed(
        self, backend: Backend, values: DeviceArray, samples: HostArray, keeps_color: bool
    ) -> Self | None:
        """Return the take in a later frame's light, or None if its screen is not to be found."""
        backdrop = self.backdrop
        if self.light.suits(samples, backdrop.mottle):
            return self._replace(colors=screens.mean_colors(samples))
        if keeps_color:
            return self.of(
                backend, self._refitted(backend, values, backdrop.backing.color), samples
            )
        color = screens.find_color(samples, backdrop.color)
        if color is None or length_of(color - backdrop.color) >= _SAME_SCREEN:
            return None
        usual = backend.xp.asarray(color, np.float32)
        fit = screens.fit(backend, values, color, usual)
        noise, mottle = screens.measure_noise(backend, fit, samples, None)
        backdrop = Backdrop(Backing(usual, fit.field, None), color, noise, mottle, fit)
        return self.of(backend, backdrop, samples)

    def unseen(self, backend: Backend, values: DeviceArray, may_change: bool) -> Backdrop:
        """Return the screen in a frame on the GPU, with no wait."""
        usual = self.backdrop.backing.color
        if may_change:
            share = float(self.light.is_screen.mean())
            usual = screen_vote.screen_color(backend, values, usual, share)
        return self._refitted(backend, values, usual)

    def _refitted(self, backend: Backend, values: DeviceArray, usual: DeviceArray) -> Backdrop:
        fit = screens.fit(backend, values, self.backdrop.color, usual)
        return self.backdrop._replace(backing=Backing(usual, fit.field, None), fit=fit)
