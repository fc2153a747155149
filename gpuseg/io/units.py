"""Units of length, under the short names that tables use, and of time."""

# Each unit's metres, its name in OME-Zarr, and its other spellings in lower case.
_UNITS: dict[str, tuple[float, str, *tuple[str, ...]]] = {
    "pm": (1e-12, "picometer"),
    "angstrom": (1e-10, "angstrom", "å", r"\u00c5", r"\u212b"),
    "nm": (1e-9, "nanometer"),
    "um": (1e-6, "micrometer", "micron", "\N{MICRO SIGN}m", "μm", r"\u00b5m", r"\u03bcm"),
    "mm": (1e-3, "millimeter"),
    "cm": (1e-2, "centimeter"),
    "m": (1.0, "meter"),
    "km": (1e3, "kilometer"),
    "in": (0.0254, "inch", "inches"),
    "ft": (0.3048, "foot", "feet"),
    "us_ft": (1200 / 3937, "foot", "us survey foot"),
}
_OME_SYMBOLS = {"um": "\N{MICRO SIGN}m", "angstrom": "Å", "us_ft": "ft"}
_SECONDS = {
    1e-6: ("us", "\N{MICRO SIGN}s", "μs", "usec", "microsecond"),
    1e-3: ("ms", "msec", "millisecond"),
    1: ("s", "sec", "second"),
    60: ("min", "minute"),
    3600: ("h", "hr", "hour"),
    86400: ("d", "day"),
}


def named(spelling: object) -> str | None:
    """Return the short name of a unit of length, or None for anything else, such as "pixel"."""
    word = str(spelling).strip().lower().replace("metre", "meter")
    words = {word, word.removesuffix("s")}
    return next((unit for unit, (_, *names) in _UNITS.items() if words & {unit, *names}), None)


def ratio(unit: str | None, other: str | None) -> float:
    """Return the length of `unit` in `other`. An unknown unit is taken to be the other."""
    return _UNITS[unit][0] / _UNITS[other][0] if unit and other and unit != other else 1.0


def in_seconds(duration: float | str | None, unit: object) -> float | None:
    """Return None unless the duration is positive and its unit is known."""
    word = str(unit).strip().lower()
    words = {word, word.removesuffix("s")}
    seconds = float(duration or 0) * sum(n for n, names in _SECONDS.items() if words & {*names})
    return seconds if 0 < seconds < float("inf") else None


def in_ome_zarr(unit: str) -> str:
    return _UNITS[unit][1]


def in_ome_xml(unit: str) -> str:
    return _OME_SYMBOLS.get(unit, unit)
