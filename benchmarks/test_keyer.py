"""A `Keyer`'s frames a second at 1080p, from memory, and its error against `key`'s."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.measuring import best_time
from datasets.made_up import composites, shoots
from gpuseg import matting

SHAPE, FRAMES = (1080, 1920), 48


def clip(speed):
    """Yield frames and their alpha: a hairy subject and a pane, which sway by up to `speed`."""
    _, _, alpha, front = composites.layers("GT05.png")
    size = 900, round(900 * alpha.shape[1] / alpha.shape[0])
    margins = (SHAPE[0] - size[0], 0), (500, SHAPE[1] - 500 - size[1])
    layer = composites.resized(np.dstack([front * alpha[..., None], alpha]), size).clip(0, 1)
    layer = np.pad(layer, (*margins, (0, 0)))
    layer[500:800, 250:400] = np.multiply((0.85, 0.85, 0.85, 1), 0.35)
    rng = np.random.default_rng(0)
    behind = shoots.lit_screen(rng, np.float32([0.15, 0.7, 0.2]), SHAPE)
    for number in range(FRAMES):
        whole, part = divmod(8 * speed * np.sin(number / 8), 1)
        moved = ndimage.correlate1d(np.roll(layer, int(whole), 1), [part, 1 - part], axis=1)
        picture = moved[..., :3] + (1 - moved[..., 3:]) * behind
        yield composites.shot(rng, picture, 0.004), moved[..., 3].astype(np.float16)


@pytest.mark.parametrize(("motion", "speed"), [("still", 0), ("swaying", 1), ("fast", 12)])
def test_a_clip(report, motion, speed):
    pytest.importorskip("pymatting")
    frames, alphas = zip(*clip(speed), strict=True)

    def play(call, some):
        for frame in some:
            call(frame)

    keyer, errors = matting.Keyer(), []
    for number, (frame, alpha) in enumerate(zip(frames, alphas, strict=True)):
        ours = keyer(frame)
        if number % 8 == 7:
            errors.append([abs(each.alpha - alpha).mean() for each in (ours, matting.key(frame))])
    own = FRAMES / best_time(lambda: play(matting.Keyer(), frames))
    alone = 6 / best_time(lambda: play(matting.key, frames[:6]))
    report(f"Keyer, 1080p, {motion}, frames a second", own, ">= 30", f"key does {alone:.1f}")
    report(f"Keyer, 1080p, {motion}, error over key's", np.divide(*np.sum(errors, 0)), "<= 1.1")
