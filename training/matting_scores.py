"""Fit matting's networks on half of the subjects, and score them on the other half."""

import argparse

import numpy as np
from PIL import Image

import gpuseg
from datasets import alphamatting, bsds500
from datasets.made_up import composites, rough_masks, shoots
from datasets.matting_probe import using
from gpuseg import io, metrics
from training import keying, masks, matting
from training.matting_fit import fit

_SHOOTS = 5  # Of each subject.


def cases(name):
    """Yield each kind of case, with its picture, trimap and true alpha."""
    number = alphamatting.names().index(name)
    rng = np.random.default_rng(number)
    image, trimap, alpha = alphamatting.read_case(name)
    yield "trimap 1", image, trimap, alpha
    yield "trimap 2", *alphamatting.read_case(name, "trimap2")
    yield (
        "out of focus",
        *composites.out_of_focus(rng, name, io.read_image(bsds500.photos()[number])),
    )
    yield "scribbles", image, composites.scribbles(rng, alpha), alpha


def plain_key(frame, screen):
    """The colour-difference key, given the screen's colour, and clipped by a tenth at each end."""
    chroma = np.subtract(screen, np.mean(screen))
    along = frame @ chroma
    return (1.1 - 1.2 * along / np.quantile(along, 0.6)).clip(0, 1)


def show_mattes(names):
    from pymatting import estimate_alpha_cf

    errors = {}
    for name in names:
        for kind, image, trimap, alpha in cases(name):
            ours = gpuseg.bayesian_matting(image, trimap).alpha
            both = ours, estimate_alpha_cf(image / 255, trimap / 255)
            errors.setdefault(kind, []).append([metrics.sad(each, alpha, trimap) for each in both])
    for kind, rows in errors.items():
        ours, theirs = np.transpose(rows)
        shares = ours / theirs
        print(
            f"{kind}, share of closed-form's SAD: mean {shares.mean():.3f}, worst "
            f"{shares.max():.2f}; in all {ours.sum():.0f} against {theirs.sum():.0f}"
        )


def show_masks(names):
    """Compare each matte with its mask, once that is enlarged, or feathered if it is full size."""
    shares = {}
    for name in names:
        image, _, alpha = alphamatting.read_case(name)
        rng = np.random.default_rng(alphamatting.names().index(name))
        for kind, mask in {
            "hard": alpha > 0.5,
            "soft": composites.resized(alpha, (320, 320), Image.BOX),
            "coarse": composites.resized(alpha, tuple(side // 8 for side in alpha.shape), Image.BOX)
            > 0.5,
            "inexact": rough_masks.predicted(rng, alpha),
        }.items():
            plain = composites.resized(mask, alpha.shape, Image.BILINEAR)
            both = (
                gpuseg.matting.refine(image, mask).alpha,
                composites.blurred(plain, int(kind == "hard")),
            )
            ours, theirs = (abs(each - alpha).sum() for each in both)
            shares.setdefault(kind, []).append(ours / theirs)
    for kind, own in shares.items():
        print(f"{kind} masks, share of their SAD: mean {np.mean(own):.3f}, worst {max(own):.2f}")


def show_keys(names):
    rows = []
    for number, name in enumerate(names * _SHOOTS):
        frame, options, alpha = shoots.shoot(np.random.default_rng([1, number]), name)
        if np.ptp(screen := options["screen"]) > 0.1:
            both = gpuseg.matting.key(frame, screen).alpha, plain_key(frame, screen)
            rows.append([abs(each - alpha).mean() for each in both])
    print("shoots, mean alpha error: {:.4f} against {:.4f}".format(*np.mean(rows, axis=0)))


def main():
    parser = argparse.ArgumentParser("python -m training.matting_scores", description=__doc__)
    parser.add_argument("half", type=int, choices=(0, 1), help="the half to hold out and score")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    names = alphamatting.names()
    for recipe, show in (
        (matting.RECIPE, show_mattes),
        (masks.RECIPE, show_masks),
        (keying.RECIPE, show_keys),
    ):
        with using(fit(recipe, names[1 - options.half :: 2], options.seed)):
            show(names[options.half :: 2])


if __name__ == "__main__":
    main()
