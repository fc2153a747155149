"""What every reader shares: the size limits, and one kind of error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuseg.io import formats

# A file whose header claims more is not decoded. The limits are a policy, set by no format.
MAX_PIXELS = 500_000_000
MAX_BYTES = 8_000_000_000
_CHUNKED_FACTOR = 40


def check_claimed_size(pixels: int, bytes_each: int, is_chunked: bool = False) -> None:
    """Refuse what a header claims, before anything is decoded."""
    factor = _CHUNKED_FACTOR if is_chunked else 1
    for count, unit, limit in (
        (pixels, "pixels", MAX_PIXELS * factor),
        (pixels * bytes_each, "bytes of pixels", MAX_BYTES * factor),
    ):
        if count > limit:
            how = "in chunks" if is_chunked else "at once (more for formats read in chunks)"
            raise ValueError(f"it has {count:,} {unit} and the limit is {limit:,} {how}")


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Check that `path` opens, then turn any decoder's complaint into one ValueError."""
    if not path.is_dir():
        formats.split_hdf5(path)[0].open("rb").close()
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Each codec has its own exception types.
        raise ValueError(f"cannot read {path}: {str(error) or type(error).__name__}") from error
