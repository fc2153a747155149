"""Time every public function, module and command: ``python -m benchmarks.sweep [NAME ...]``.

Each cell is a warm call's milliseconds, and in brackets how many times longer its peer or baseline
takes. The other benchmarks compare the outputs. Nothing was tuned on these pictures.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import cached_property
from itertools import cycle

import cv2
import dask.array as da
import numpy as np
import pymatting
import skfuzzy
import torch
from PIL import Image
from rasterio import features
from scipy import ndimage
from skimage import data, filters, graph, measure, morphology, segmentation
from skimage import metrics as peer_metrics

import gpuseg.torch
from benchmarks.measuring import best_time, timed
from benchmarks.test_jobs import usual_split
from datasets.counting import usual_recipe
from gpuseg import cluster, io, matting, metrics, regions, spectral

SHAPES = {"64x64": (64, 64), "256x256": (256, 256), "1 MP": (1000, 1000), "12 MP": (3000, 4000)}
SLOW = 1  # Seconds. A peer that takes longer is not run at the next size, nor ours at thrice this.


class Inputs:
    """A picture, and what the tools take beside it."""

    def __init__(self, shape):
        photos = data.rocket(), data.immunohistochemistry(), data.hubble_deep_field()
        strip = np.hstack([each[:400, :500] for each in photos])[100 * (shape[0] < 400) :]
        self.photo = np.pad(strip, [(0, shape[0]), (0, shape[1]), (0, 0)], "symmetric")
        self.photo = self.photo[: shape[0], 200 : 200 + shape[1]].copy()
        y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
        self.alpha = np.float32(0.5 + (0.6 - np.hypot(y, x)) * 30).clip(0, 1)
        self.mask, self.gray = self.alpha > 0.5, self.photo[..., 1].copy()
        self.front = self.photo / np.float32(255)
        self.behind = self.front[::-1].copy()
        subject = self.photo * np.float32([0.7, 0.3, 0.4]) + np.float32([70, 40, 40])
        self.shot = np.uint8((30, 180, 50) + self.alpha[..., None] * (subject - (30, 180, 50)))
        self.trimap = matting.trimap_from_mask(self.alpha)
        self.labels = gpuseg.felzenszwalb(self.photo, 100)
        self.classes = self.gray // 64 + 1
        self.seeds = np.zeros(shape, np.int32)
        self.seeds[16::32, 16::32].flat = np.arange(1, self.seeds.size)
        self.table = self.front.reshape(-1, 3)[::16].astype(float)
        self.batch = torch.from_numpy(self.front).permute(2, 0, 1)[None].contiguous()
        self.label_batch = torch.from_numpy(self.labels)[None]
        self.lazy = da.from_array(self.photo, (1500, 1500, 3))
        self.coins = np.pad(data.coins(), [(0, n) for n in shape], "symmetric")
        self.coins = self.coins[: shape[0], : shape[1]].copy()
        self.rough = self.alpha[4::8, 4::8].copy()
        self.tokens = np.random.default_rng(0).normal(size=(3, 384)).astype(np.float32)
        self.tokens = (self.front[::16, ::16][:64, :64] - 0.5) @ self.tokens
        self.keyer = matting.Keyer()
        self.clip = cycle([self.shot, np.roll(self.shot, 2, axis=1)])

    def make_all(self):
        """So that no call's time includes making its inputs."""
        for name, value in vars(Inputs).items():
            if isinstance(value, cached_property):
                getattr(self, name)

    @cached_property
    def files(self):
        Image.fromarray(self.photo).save("photo.jpg", quality=92)
        Image.fromarray(self.shot).save("shot.jpg", quality=92)
        io.write_image("coins.png", self.coins)
        io.write_image("rough.png", self.rough)
        io.write_labels("labels.tif", self.labels)
        io.write_labels("seeds.tif", self.seeds)
        io.write_image("mask.png", self.gray > 128)
        return "photo.jpg"


def band(mask):
    square = np.ones((2 * max(len(mask) // 50, 2) + 1,) * 2, np.uint8)
    return 128 * cv2.dilate(mask.view(np.uint8), square) + 127 * cv2.erode(
        mask.view(np.uint8), square
    )


def slic_and_cut(photo):
    labels = segmentation.slic(photo, 400)
    return graph.cut_normalized(labels, graph.rag_mean_color(photo, labels, mode="similarity"))


def basins(gray):
    slopes = filters.sobel(filters.gaussian(gray, 2))
    return segmentation.watershed(slopes, measure.label(morphology.h_minima(slopes, 0.01)))


def cosines(tokens):
    rows = tokens.reshape(-1, tokens.shape[-1])
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.where(rows @ rows.T > 0.2, np.float32(1), np.float32(1e-5))


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def command(line):
    return lambda i: i.files and python("-m", "gpuseg", *line.split())


def module(name, *arguments):
    return lambda i: getattr(gpuseg.torch, name)(*arguments)(i.batch)


def own(name, *arguments):
    return f"`{name}`", lambda i: getattr(gpuseg, name)(i.photo, *arguments)


FELZENSZWALB = own("felzenszwalb")
OBJECTS = "`objects`", lambda i: gpuseg.objects(i.coins)
SLIC, BASINS = own("slic", 600), own("watershed")
REFINE = "`refine`", lambda i: matting.refine(i.photo, i.rough)
SKIMAGE = "scikit-image's Felzenszwalb", lambda i: segmentation.felzenszwalb(i.photo, 300, 0.8, 20)
SCRIPT = (
    "A script with scikit-image's Felzenszwalb",
    lambda i: (
        i.files
        and python(
            "-c",
            "from skimage import io, segmentation as s; "
            "io.imsave('o.tif', s.felzenszwalb(io.imread('photo.jpg'), 300, 0.8, 20))",
        )
    ),
)
VARIATION = (
    "scikit-image's VI",
    lambda i: peer_metrics.variation_of_information(i.labels, i.classes),
)
RAG = "`rag_mean_color`", lambda i: graph.rag_mean_color(i.photo, i.labels)
MEANS = (
    "`ndimage.mean`",
    lambda i: [
        ndimage.mean(band, i.labels, np.arange(i.labels.max()) + 1)
        for band in i.photo.transpose(2, 0, 1)
    ],
)
ONE_NUMPY_PASS = "`abs(a - b).sum()`", lambda i: abs(i.alpha - i.mask).sum()
SCORES = [name for name in metrics.__all__ if name not in ("sad", "mse", "ObjectScores")]

# Each name has our call, and the peer's name and call.
CALLS = {
    "felzenszwalb": (
        FELZENSZWALB[1],
        (
            "OpenCV",
            lambda i: cv2.ximgproc.segmentation.createGraphSegmentation(0.8, 300, 20).processImage(
                i.photo
            ),
        ),
    ),
    "normalized_cut": (
        own("normalized_cut")[1],
        ("`slic`, `cut_normalized`", lambda i: slic_and_cut(i.photo)),
    ),
    "density_peaks": (own("density_peaks")[1], SKIMAGE),
    "fuzzy_cmeans": (
        own("fuzzy_cmeans", 4)[1],
        (
            "20 passes of scikit-fuzzy",
            lambda i: skfuzzy.cmeans(i.front.reshape(-1, 3).T, 4, 2, 0, 20),
        ),
    ),
    "bayesian_matting": (
        lambda i: gpuseg.bayesian_matting(i.shot, i.trimap),
        ("Closed-form", lambda i: pymatting.estimate_alpha_cf(i.shot / 255, i.trimap / 255)),
    ),
    "watershed": (
        lambda i: gpuseg.watershed(i.photo, i.seeds),
        ("OpenCV", lambda i: cv2.watershed(i.photo, i.seeds.copy())),
    ),
    "watershed, no markers": (BASINS[1], ("`h_minima`, `watershed`", lambda i: basins(i.gray))),
    "objects": (OBJECTS[1], ("The usual recipe", lambda i: usual_recipe(i.coins, 45, (1, 1)))),
    "slic": (SLIC[1], ("scikit-image's", lambda i: segmentation.slic(i.photo, 600))),
    "estimate_range": (
        lambda i: gpuseg.estimate_range(i.front * 9),
        ("`np.quantile`", lambda i: np.quantile(i.front * 9, (0.001, 0.999))),
    ),
    "matting.key": (lambda i: matting.key(i.shot), FELZENSZWALB),
    "matting.Keyer": (lambda i: i.keyer(next(i.clip)), ("`key`", lambda i: matting.key(i.shot))),
    "matting.layers": (
        lambda i: matting.layers(i.shot, i.alpha),
        ("PyMatting's", lambda i: pymatting.estimate_foreground_ml(i.shot / 255, i.alpha)),
    ),
    "matting.find_screen": (lambda i: matting.find_screen(i.shot), FELZENSZWALB),
    "matting.trimap_from_screen": (lambda i: matting.trimap_from_screen(i.shot), FELZENSZWALB),
    "matting.refine": (REFINE[1], FELZENSZWALB),
    "matting.trimap_from_mask": (
        lambda i: matting.trimap_from_mask(i.mask),
        ("OpenCV's erode and dilate", lambda i: band(i.mask)),
    ),
    "matting.composite": (
        lambda i: matting.composite(i.front, i.alpha, i.behind),
        (
            "The NumPy expression",
            lambda i: i.alpha[..., None] * i.front + (1 - i.alpha[..., None]) * i.behind,
        ),
    ),
    "regions.measure": (
        lambda i: regions.measure(i.labels, i.photo),
        (
            "`regionprops_table`",
            lambda i: measure.regionprops_table(
                i.labels, i.photo, ("area", "centroid", "intensity_mean", "eccentricity")
            ),
        ),
    ),
    "regions.means": (lambda i: regions.means(i.labels, i.photo), MEANS),
    "regions.mean_image": (lambda i: regions.mean_image(i.labels, i.photo), MEANS),
    "regions.boundaries": (
        lambda i: regions.boundaries(i.labels),
        ("`find_boundaries`", lambda i: segmentation.find_boundaries(i.labels)),
    ),
    "regions.overlay": (
        lambda i: regions.overlay(i.labels, i.photo),
        ("`mark_boundaries`", lambda i: segmentation.mark_boundaries(i.photo, i.labels)),
    ),
    "regions.connected": (
        lambda i: regions.connected(i.classes),
        ("scikit-image's `label`", lambda i: measure.label(i.classes)),
    ),
    "regions.adjacency": (lambda i: regions.adjacency(i.labels, i.photo), RAG),
    "regions.merge": (lambda i: regions.merge(i.labels, i.photo, n_regions=5), RAG),
    "regions.absorb_small": (lambda i: regions.absorb_small(i.labels, 200, i.photo), RAG),
    "regions.split": (
        lambda i: regions.split(i.gray > 128, 20),
        ("Distance, peaks, watershed", lambda i: usual_split(i.gray > 128)),
    ),
    "regions.snap": (lambda i: regions.snap(i.labels, i.alpha), MEANS),
    "regions.proposals": (lambda i: regions.proposals(i.photo), SKIMAGE),
    **{
        f"metrics.{name}": (
            lambda i, name=name: getattr(metrics, name)(i.labels, i.classes),
            VARIATION,
        )
        for name in SCORES
    },
    "metrics.sad": (lambda i: metrics.sad(i.alpha, i.mask, i.trimap), ONE_NUMPY_PASS),
    "metrics.mse": (lambda i: metrics.mse(i.alpha, i.mask, i.trimap), ONE_NUMPY_PASS),
    "spectral.hierarchy": (lambda i: spectral.hierarchy(i.photo).cut(9), SKIMAGE),
    "spectral.eigenvectors": (lambda i: spectral.eigenvectors(i.photo, 4), SKIMAGE),
    "spectral.affinity_matrix": (lambda i: spectral.affinity_matrix(i.photo), SKIMAGE),
    "spectral.cosine_affinity": (
        lambda i: spectral.cosine_affinity(i.tokens),
        ("The NumPy expression", lambda i: cosines(i.tokens)),
    ),
    "spectral.cut_graph": (
        lambda i: spectral.cut_graph(regions.adjacency(i.labels).length, 2),
        RAG,
    ),
    "spectral.graph_eigenvectors": (
        lambda i: spectral.graph_eigenvectors(spectral.cosine_affinity(i.table[::256] + 0.1), 1),
        SKIMAGE,
    ),
    "cluster.DensityPeaks": (lambda i: cluster.DensityPeaks().fit(i.table), SKIMAGE),
    "cluster.FuzzyCMeans": (
        lambda i: cluster.FuzzyCMeans(4).fit(i.table),
        ("20 passes of scikit-fuzzy", lambda i: skfuzzy.cmeans(i.table.T, 4, 2, 0, 20)),
    ),
    "io.read_image": (
        lambda i: io.read_image(i.files),
        ("Pillow", lambda i: np.array(Image.open(i.files))),
    ),
    "io.write_image": (
        lambda i: io.write_image("o.png", i.photo),
        ("Pillow", lambda i: Image.fromarray(i.photo).save("o.png")),
    ),
    "io.write_labels": (
        lambda i: io.write_labels("o.tif", i.labels),
        (
            "Pillow",
            lambda i: Image.fromarray(i.labels).save("o.tif", compression="tiff_adobe_deflate"),
        ),
    ),
    "io.read_labels": (
        lambda i: i.files and io.read_labels("labels.tif"),
        ("Pillow", lambda i: np.array(Image.open("labels.tif"))),
    ),
    "io.write_polygons": (
        lambda i: io.write_polygons("o.gpkg", i.labels),
        ("GDAL's tracing alone", lambda i: list(features.shapes(i.labels))),
    ),
    "torch.Felzenszwalb": (module("Felzenszwalb"), FELZENSZWALB),
    "torch.NormalizedCut": (module("NormalizedCut"), own("normalized_cut")),
    "torch.DensityPeaks": (module("DensityPeaks"), own("density_peaks")),
    "torch.FuzzyCMeans": (module("FuzzyCMeans", 4), own("fuzzy_cmeans", 4)),
    "torch.BayesianMatting": (
        lambda i: gpuseg.torch.BayesianMatting()(i.batch, torch.from_numpy(i.trimap)[None]),
        ("`bayesian_matting`", lambda i: gpuseg.bayesian_matting(i.photo, i.trimap)),
    ),
    "torch.Watershed": (
        lambda i: gpuseg.torch.Watershed()(i.batch, torch.from_numpy(i.seeds)[None]),
        ("`watershed`", lambda i: gpuseg.watershed(i.photo, i.seeds)),
    ),
    "torch.Watershed, no markers": (module("Watershed"), BASINS),
    "torch.Slic": (module("Slic", 600), SLIC),
    "torch.Objects": (
        lambda i: gpuseg.torch.Objects()(torch.from_numpy(i.coins)[None, None]),
        OBJECTS,
    ),
    "torch.pool, unpool": (
        lambda i: gpuseg.torch.unpool(gpuseg.torch.pool(i.batch, i.label_batch), i.label_batch),
        MEANS,
    ),
    "torch.region_graph": (lambda i: gpuseg.torch.region_graph(i.label_batch), FELZENSZWALB),
    "Dask felzenszwalb": (lambda i: gpuseg.felzenszwalb(i.lazy).compute(), FELZENSZWALB),
    "Dask density_peaks": (lambda i: gpuseg.density_peaks(i.lazy).compute(), own("density_peaks")),
    "Dask watershed, no markers": (lambda i: gpuseg.watershed(i.lazy).compute(), BASINS),
    "Dask slic": (lambda i: gpuseg.slic(i.lazy, 600).compute(), SLIC),
    "Dask objects": (lambda i: gpuseg.objects(da.from_array(i.coins, 1500)).compute(), OBJECTS),
    "Dask refine": (lambda i: matting.refine(i.lazy, i.rough).alpha.compute(), REFINE),
    "Dask fuzzy_cmeans": (
        lambda i: gpuseg.fuzzy_cmeans(i.lazy, 4).labels.compute(),
        own("fuzzy_cmeans", 4),
    ),
    **{
        f"gpuseg {line}": (command(f"{line} {source} -o {output}"), SCRIPT)
        for line, source, output in (
            ("felzenszwalb", "photo.jpg", "o.tif"),
            ("felzenszwalb --overlay o.png", "photo.jpg", "o.tif"),
            ("ncut", "photo.jpg", "o.tif"),
            ("dpc", "photo.jpg", "o.tif"),
            ("fcm --n-clusters 4", "photo.jpg", "o.tif"),
            ("matte --screen", "shot.jpg", "o.png"),
            ("watershed --markers seeds.tif", "photo.jpg", "o.tif"),
            ("watershed", "photo.jpg", "o.tif"),
            ("objects", "coins.png", "o.tif"),
            ("slic --n-segments 600", "photo.jpg", "o.tif"),
            ("matte --mask rough.png", "photo.jpg", "o.png"),
            ("split --object-size 20", "mask.png", "o.tif"),
            ("measure", "labels.tif", "o.csv"),
            ("polygons", "labels.tif", "o.gpkg"),
            ("proposals", "photo.jpg", "o.csv"),
        )
    },
}


def seconds_of(call, inputs, is_warm):
    if not is_warm:
        call(inputs)
    first = timed(lambda: call(inputs))[0]  # This may still compile, or touch new pages.
    return first if first > 3 else best_time(lambda: call(inputs), min(int(0.3 / first) + 2, 9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the calls whose names hold one of these")
    wanted = parser.parse_args().names or [""]
    os.environ["GPUSEG_DEVICE"] = "cpu"
    cells = {name: [] for name in CALLS if any(part in name for part in wanted)}
    last = {}  # Each call's seconds at the size before.
    for shape in SHAPES.values():
        inputs, now = Inputs(shape), {}
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            inputs.make_all()
            for name, row in cells.items():
                ours, (_, peer) = CALLS[name]
                for call in (ours, peer):
                    is_affordable = last.get(call, 0) < SLOW * (3 if call is ours else 1)
                    if call not in now:
                        now[call] = (
                            seconds_of(call, inputs, bool(last)) if is_affordable else np.inf
                        )
                ratio = f" ({now[peer] / now[ours]:.1f}x)" if now[peer] + now[ours] < np.inf else ""
                row.append(f"{1000 * now[ours]:.1f}{ratio}" if now[ours] < np.inf else "")
        last = now
    print("| Call | Beside | " + " | ".join(SHAPES) + " |\n" + "|---" * (2 + len(SHAPES)) + "|")
    for name, row in cells.items():
        print(f"| `{name}` | {CALLS[name][1][0]} | " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
