"""Whether gpuseg wrote a file, so that a batch replaces nothing else."""

from pathlib import Path

from gpuseg.io import exr, formats, lazy, photos, tiff
from gpuseg.io.formats import NPY_HEADER_BYTES, SOFTWARE, SOFTWARE_TAG


def is_output(path: Path) -> bool:
    try:
        return (path.is_file() or formats.is_zarr(path)) and _names_gpuseg(path)
    except Exception:  # Each library has its own way to say that a file is not of its format.
        return False


def is_result(path: Path) -> bool:
    """Return whether it is labels or a preview that gpuseg wrote, and no picture to segment."""
    if formats.stem(path).endswith(("-overlay", "-mean")):
        return is_output(path)
    is_tiff = formats.suffix(path) in formats.TIFF
    return is_tiff and is_output(path) and tiff.sample_type(path) == "int32"


def _names_gpuseg(path: Path) -> bool:
    suffix = formats.suffix(path)
    if suffix == ".zarr":
        return SOFTWARE in lazy.require("zarr").open(path, mode="r").attrs
    if suffix in formats.MOVIES:
        from gpuseg.io.video.reading import open_local

        with open_local(path) as clip:
            return SOFTWARE in (clip.metadata.get("comment"), clip.metadata.get("COMMENT"))
    if suffix == ".npy":
        from numpy.lib.format import open_memmap

        return open_memmap(path, "r").offset == NPY_HEADER_BYTES
    if suffix in formats.NIFTI:
        import nibabel

        return bool(nibabel.load(path).header["descrip"] == SOFTWARE.encode())
    if suffix == formats.EXR:
        return bool(exr.headers(path)[0]["software"] == SOFTWARE)
    if suffix in formats.TIFF:
        import tifffile

        with tifffile.TiffFile(path) as file:
            return bool(file.pages.first.software == SOFTWARE)
    with photos.opened(path) as photo:
        found = photo.info if photo.format == "PNG" else {"Software": photo.getexif()[SOFTWARE_TAG]}
        return bool(found["Software"] == SOFTWARE)
