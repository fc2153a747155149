"""One table of a whole batch's objects, with a row for each object of each frame."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.cli.paths import Job
from gpuseg.io.tables import write_rows

if TYPE_CHECKING:
    from gpuseg.regions import Measurements

_INTENSITIES = "mean", "std", "min", "max", "total"
_SHARED = "file", "frame", "time", "label", "touches", *_INTENSITIES  # By pictures and volumes.
_FORMULA_SIGNS = "=", "+", "-", "@", "\t", "\r"


class ObjectTable:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._parts: list[tuple[str, dict[str, HostArray]]] = []

    def add(self, job: Job, columns: dict[str, HostArray]) -> None:
        source = str(job.source)
        name = f"./{source}" if source.startswith(_FORMULA_SIGNS) else source  # For spreadsheets.
        file = np.broadcast_to(np.array(name, object), len(columns["label"]))
        self._parts.append((source, {"file": file} | columns))

    def write(self, finished: Collection[str]) -> int:
        """Write the rows of the inputs that were `finished`, and return their number."""
        parts = [columns for source, columns in self._parts if source in finished]
        if len({"centroid_2" in columns for columns in parts}) > 1:
            parts = [_apart(columns) if "centroid_2" in columns else columns for columns in parts]
        write_rows(self.path, parts)
        return sum(len(columns["label"]) for columns in parts)


def rows_of(
    job: Job, found: "Measurements[Any]", names: Sequence[str] = ()
) -> dict[str, HostArray]:
    """Return a frame's columns. Channels go by their `names`, if each has its own."""
    frame, interval = job.frame or 0, job.contents.timing.interval
    columns = {"frame": np.full(len(found.label), frame)}
    if job.frame is not None and interval:
        columns["time_s"] = np.full(len(found.label), float(f"{frame * interval:.12g}"))
    bands = () if found.mean is None else found.mean.shape[1:]
    numbers = [f"_{i}" for i in range(*bands)] if bands else [""]
    renamed: dict[str, str] = {}
    if len(set(filter(None, names))) == len(names) == len(numbers):
        for number, name in zip(numbers, names, strict=True):
            name = f"ch{name}" if name.isdecimal() else name  # A wavelength is no index.
            renamed |= {each + number: f"{each}_{name}" for each in _INTENSITIES}
    return columns | {renamed.get(name, name): each for name, each in found.to_dict().items()}


def tagged(columns: dict[str, HostArray], tag: str) -> dict[str, HostArray]:
    """Return the columns, with the name of their channel's file after each intensity's."""
    return {
        f"{name}_{tag}" if name.partition("_")[0] in _INTENSITIES else name: each
        for name, each in columns.items()
    }


def _apart(columns: dict[str, HostArray]) -> dict[str, HostArray]:
    """Beside pictures a volume's geometry has its own columns: its area is a volume, and so on."""
    return {
        name if name.partition("_")[0] in _SHARED else f"{name}_3d": each
        for name, each in columns.items()
    }
