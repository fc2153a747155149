"""Small sets with open licences, each from a clone of its repository on GitHub.

A truth is int32, with 0 for the backdrop and -1 where nothing was outlined. The manual's page on
the trained networks gives each set's credit and terms.
"""

import json

import numpy as np
import tifffile
from scipy import ndimage
from skimage import draw, measure, segmentation

from datasets import folders


def _endothelium(source):
    """lurenhaothu/U-Net-Endothelium-segmentation"""
    for path in sorted(source.glob("train/mask/*.png")):
        labels = _pieces(folders.read(path, "L") > 127)
        truth = _shared_out(labels, labels == 0)
        areas = np.bincount(truth.ravel())
        is_huge = areas[truth] > 6 * np.median(areas[areas > 0])
        truth[is_huge & (segmentation.clear_border(truth) == 0)] = -1  # Margins were not traced.
        yield path.stem, folders.read(source / f"train/image/{path.stem}.jpg", "L"), truth


def _epithelium(source):
    """kursawe/MCSTracker"""
    data = source / "test/test_mesh/data"
    for frame in range(3):
        picture = folders.read(data / f"image_data/CropStack2{frame:04}.tif").astype(np.uint16)
        truth = folders.read(data / f"first_few_frames/Segment_0_{frame:03}.tif").astype(np.int32)
        yield f"frame{frame}", picture, np.where(truth == 1, -1, truth)


def _fields(source):
    """superlinear-ai/agoro-field-boundary-detector"""
    places, entries = (
        json.loads((source / f"data/{name}.json").read_text())
        for name in ("coordinates", "annotations")
    )
    outlines = {entry["filename"]: entry["regions"] for entry in entries.values()}
    for latitude, longitude in places["train"]:
        name = f"{latitude}-{longitude}"
        picture = folders.read(source / f"data/raw/{name}.png", "RGB")
        labels = _filled(outlines[f"{name}.png"], picture.shape[:2])
        is_near = ndimage.distance_transform_edt(labels == 0) <= 2
        truth = _shared_out(labels, ndimage.distance_transform_edt(is_near) > 2)
        yield name, picture, np.where(truth, truth, -1)


def _pebbles(source):
    """zsylvester/segmenteverygrain"""
    for name, mask in ("barton_creek", "image_mask"), ("torrey_pines_beach", "mask"):
        folder = source / "examples" / name
        classes = folders.read(folder / f"{name}_{mask}.png")  # 1 is a grain, and 2 its rim.
        truth = _shared_out(_pieces(classes == 1), classes == 2)
        yield name, folders.read(folder / f"{name}_image.jpg", "RGB"), truth


def _precipitates(source):
    """nasa/pretrained-microscopy-models"""
    data = source / "benchmark_segmentation_data/Super1"
    for path in sorted(data.glob("train/*.tif")):
        marks = folders.read(data / f"train_annot/{path.stem}_mask.tif", "RGB")
        large, small = ((marks == color).all(axis=-1) for color in ((255, 0, 0), (0, 0, 255)))
        yield path.stem, folders.read(path, "L"), measure.label(large + 2 * small, connectivity=1)


def _fibroblasts(source):
    """oist/Usiigaci"""
    for number in range(1, 46, 3):
        folder = source / f"Mask R-CNN/train/set{number}"
        yield (
            folder.name,
            *(folders.read(folder / each) for each in ("raw.tif", "instances_ids.png")),
        )


def _clinical_nuclei(source):
    """madziejm/cell-nuclei-segmentation"""
    data = source / "cell_nuclei_segmentation/dataset"
    rows = (data / "image_description.csv").read_text().splitlines()
    for number, name in enumerate(row.split(";")[0] for row in rows if ";train;" in row):
        if number < 4 or number % 3 == 0:  # Every tissue section, and a third of the rest.
            picture = folders.read(data / f"rawimages/{name}.tif", "L")
            yield name, picture, folders.read(data / f"groundtruth/{name}.tif")


def _ovarian(source):
    """HautaniemiLab/histolytics"""
    data = source / "src/histolytics/data"
    (truth,) = np.load(data / "hgsc_nest_inst_mask.npz").values()
    yield "nest", folders.read(data / "hgsc_nest.jpg", "RGB"), truth


def _sections(source):
    """masih4/BitDepth_NucSeg, at commit a2636522"""
    for path in sorted(source.glob("data/*/images_16bit/*.tif"))[::2]:
        truth = folders.read(path.parents[1] / "label masks modify" / path.name)
        yield f"{path.parts[-3]} {path.stem}", folders.read(path), truth


def _powder(source):
    """rccohn/AMPIS"""
    data = source / "examples/powder/data"
    project = json.loads((data / "via_2.0.8/via_powder_particle_masks_training.json").read_text())
    for entry in project["_via_img_metadata"].values():
        path = data / "images_png" / entry["filename"]
        picture = folders.read(path, "L")
        yield path.stem, picture, _filled(entry["regions"], picture.shape)


FOR_MERGING = {
    "endothelium": _endothelium,
    "epithelium": _epithelium,
    "fields": _fields,
    "pebbles": _pebbles,
    "precipitates": _precipitates,
    "fibroblasts": _fibroblasts,
}
READERS = FOR_MERGING | {
    "clinical_nuclei": _clinical_nuclei,
    "ovarian": _ovarian,
    "sections": _sections,
    "powder": _powder,
}


def prepare(kind, source, data):
    cases = list(READERS[kind](source))
    if not cases:
        raise FileNotFoundError(f"{source} is no clone of {READERS[kind].__doc__}")
    for name, picture, truth in cases:
        for part, values in ("image", picture), ("truth", truth.astype(np.int32)):
            path = folders.new(data / "kinds" / kind / part / f"{name}.tif")
            tifffile.imwrite(path, values, compression="zlib")


def files(kind):
    """Return (picture, truth) paths."""
    paths = sorted(folders.folder(f"kinds/{kind}/image").iterdir())
    return [(path, path.parents[1] / "truth" / path.name) for path in paths]


def digest(kind):
    return folders.digest(tifffile.imread(path) for pair in files(kind) for path in pair)


def _filled(regions, shape):
    """Label the polygons of the VGG Image Annotator, the smaller over the larger."""
    labels, outlines = np.zeros(shape, np.int32), (each["shape_attributes"] for each in regions)
    insides = [draw.polygon(s["all_points_y"], s["all_points_x"], shape) for s in outlines]
    for label, inside in enumerate(sorted(insides, key=lambda each: -len(each[0])), 1):
        labels[inside] = label
    return labels


def _pieces(mask):
    """Label a mask's pieces, but for specks."""
    labels = measure.label(mask, connectivity=1)
    return np.where(np.bincount(labels.ravel())[labels] < 10, 0, labels)


def _shared_out(labels, walls):
    """Give each pixel of the `walls` the nearest label."""
    nearest = ndimage.distance_transform_edt(labels == 0, None, False, return_indices=True)
    return np.where(walls, labels[tuple(nearest)], labels)
