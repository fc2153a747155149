"""Tables of regions: to CSV, and as the fields of polygons."""

import csv
import sys
from collections.abc import Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.backend import HostArray, computed, to_numpy
from gpuseg.io.atomic import replacing_file
from gpuseg.io.formats import PathLike
from gpuseg.io.writing import check_suffix

if TYPE_CHECKING:
    from gpuseg.regions import Measurements, Proposals

_ROWS_AT_ONCE = 10_000  # As Python numbers, a slide's millions would take gigabytes.
TABLE_SUFFIXES = (".csv",)


def write_table(path: PathLike, table: "Measurements[Any] | Proposals[Any]") -> None:
    """Write a table to CSV, with a line of names and then a line for each row.

    Parameters
    ----------
    path : str or path-like
        It ends in ``.csv``.
    table : Measurements or Proposals
        Its columns are those of its ``to_dict()``. A missing value is an empty cell.
    """
    from gpuseg import regions

    if not isinstance(table, regions.Measurements | regions.Proposals):
        raise TypeError(
            f"table must come from measure or proposals, not be a {type(table).__name__}"
        )
    check_suffix(path := Path(path), TABLE_SUFFIXES)
    write_rows(path, [table.to_dict()])


def write_rows(path: Path, parts: Sequence[Mapping[str, HostArray]]) -> None:
    """Write the parts one below another. Cells are empty in a column that their part lacks."""
    names: list[str] = []
    for headings in dict.fromkeys(map(tuple, parts)):
        for before, name in zip((None, *headings), headings, strict=False):
            if name not in names:
                names.insert(0 if before is None else names.index(before) + 1, name)
    text: dict[str, Any] = {"newline": "", "encoding": "utf-8", "errors": "backslashreplace"}
    with replacing_file(path) as new, new.open("w", **text) as file:
        writer = csv.writer(file)
        writer.writerow(names)
        for part in parts:
            for start in range(0, max(map(len, part.values())), _ROWS_AT_ONCE):
                rows = {name: each[start : start + _ROWS_AT_ONCE] for name, each in part.items()}
                cells = (_cells(rows[name]) if name in rows else repeat(None) for name in names)
                writer.writerows(zip(*cells, strict=False))


def _cells(column: HostArray) -> list[Any]:
    if column.dtype == bool:  # As 0 and 1, so that a table of numbers stays one.
        column = column.astype(np.uint8)
    return (_with_missing(column) if (column != column).any() else column).tolist()


def fields_of(table: Any, label: HostArray) -> dict[str, HostArray]:
    """Return the table's rows for the ascending labels, masked where values are missing."""
    columns, index = ({}, None) if table is None else _columns_of(table)
    key = "label"
    if key not in columns:  # Another spelling may as well be a class, or a name.
        spellings = (name for name in columns if name.lower() == key)
        key = next((name for name in spellings if _lists(columns[name], label)), key)
    listed = columns.pop(key, None)
    if listed is None and index is not None and _lists(index, label):
        is_row_number = np.array_equal(np.sort(index), np.arange(len(index)))
        listed = None if is_row_number and len(index) > len(label) else index
    if listed is None:
        if any(len(column) != len(label) for column in columns.values()):
            raise ValueError(
                f"table needs a 'label' column, or a row for each of {len(label)} regions"
            )
        if index is not None and index.dtype.kind in "iu" and (index[1:] < index[:-1]).any():
            raise ValueError("table's rows have been reordered, so it needs a 'label' column")
        listed = label
    if not _lists(listed, label):
        raise ValueError("table must have exactly one row for each region's label")
    known = np.flatnonzero(~np.ma.getmaskarray(listed))
    order = known[np.argsort(np.asarray(listed)[known])]
    rows = order[np.searchsorted(np.asarray(listed)[order], label)]
    return {"label": label} | {name: column[rows] for name, column in columns.items()}


def _lists(column: HostArray, label: HostArray) -> bool:
    """Return whether `column` has each label, and nothing twice."""
    values = np.ma.compressed(column)
    if values.dtype.kind not in "iuf":
        return False
    return len(np.unique(values)) == len(values) and bool(np.isin(label, values).all())


def _columns_of(table: Any) -> tuple[dict[str, HostArray], HostArray | None]:
    """Return the columns of `Measurements`, of a DataFrame or of a mapping, and any index."""
    from gpuseg import regions

    if isinstance(table, regions.Measurements):
        table = table.to_dict()
    if not hasattr(table, "keys"):
        raise TypeError(
            f"table must be Measurements, a DataFrame or a dict, not {type(table).__name__}"
        )
    index = None
    given = {str(name): table[name] for name in list(table.keys())}
    pandas = sys.modules.get("pandas")
    if pandas and any(isinstance(each, pandas.Series) for each in given.values()):
        frame = pandas.DataFrame(given)  # Which matches the rows of several Series.
        named = [n for n in frame.index.names if str(n).lower() == "label" and n not in frame]
        frame = frame.reset_index(named) if named else frame
        given, index = dict(frame.items()), np.asarray(frame.index)
    columns = {name: _with_missing(column) for name, column in given.items()}
    shapes = {each.shape for each in columns.values()}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        raise ValueError("table's columns must each be one row of values, all of one length")
    return columns, index


def _with_missing(column: Any) -> HostArray:
    """Return a column in a plain dtype, masked where it is None, NaN, NaT, NA or masked."""
    column = computed(column)
    if hasattr(column, "isna"):
        column = np.ma.MaskedArray(column.to_numpy(object), np.asarray(column.isna()))
    elif isinstance(column, list | tuple):
        column = np.array(column, object)
    elif hasattr(column, "__dlpack__") and not isinstance(column, np.ndarray):
        column = to_numpy(column, "table")
    values, is_missing = np.asarray(column), np.ma.getmaskarray(column)
    if values.dtype != object:
        return np.ma.MaskedArray(values, is_missing | (values != values))
    is_missing = is_missing.copy()
    present = values[~is_missing]
    is_missing[~is_missing] = [
        each is None or (each != each) is not False for each in _plain(present)
    ]
    present = np.array(_plain(values[~is_missing]))
    typed = np.ma.MaskedArray(np.zeros(values.shape, present.dtype), is_missing)
    typed.data[~is_missing] = present
    return typed


def _plain(values: HostArray) -> list[Any]:
    return [each.item() if isinstance(each, np.generic) else each for each in values]
