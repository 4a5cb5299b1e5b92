"""The limits on what is read, and how a file that breaks one or is damaged is refused."""

import logging
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from PIL import Image

from ad_ray.errors import BadImageError, TooLargeError
from ad_ray.storage import Location, read_within

MAX_FILE_BYTES = 32 * 2**20
MAX_VOLUME_BYTES = 256 * 2**20
MAX_SIDECAR_BYTES = 2**20
MAX_PIXELS = 4096 * 4096
MAX_VOXELS = 512 * 512 * 400  # Scanners that interpolate give 512×512 in over 300 slices.
MAX_SLICES_A_REQUEST = 256  # And so files too, as each holds a slice at least.
MIN_SIDE = 16
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
_PYDICOM = logging.getLogger("pydicom")
_TOO_MANY_PIXELS = f"the image has more than {MAX_PIXELS:,} pixels"


def read_file(path: Location) -> bytes:
    """Read one file of a scan. Raises BadImageError if it is unreadable or too large."""
    # DICOM files often have no suffix, so it is pictures that are told by theirs.
    limit = MAX_FILE_BYTES if path.name.lower().endswith(PICTURE_SUFFIXES) else MAX_VOLUME_BYTES
    try:
        if isinstance(path, Path) and not path.is_file():
            raise BadImageError("there is no such file")
        if (content := read_within(path, limit)) is None:
            raise TooLargeError(f"the file is larger than {limit >> 20} MiB")
    except OSError as error:
        raise BadImageError(f"the file cannot be read ({error.strerror})") from error
    return content


class _NoWarnings:
    """Ignores warnings while any thread is inside. Each thread's own catch_warnings could
    restore another's filters, and so leave warnings off for good.
    """

    def __init__(self) -> None:
        self._lock, self._threads, self._filters = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._filters.enter_context(warnings.catch_warnings(action="ignore"))
                # pydicom also logs each warning, which quotes the header's value.
                self._filters.callback(setattr, _PYDICOM, "propagate", _PYDICOM.propagate)
                _PYDICOM.propagate = False
            self._threads += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads:
                self._filters.close()


_NO_WARNINGS = _NoWarnings()


@contextmanager
def refusing_damage(
    signs: tuple[type[Exception], ...] = (Exception,), instead: str = ""
) -> Iterator[None]:
    """Silence the warnings that bad bytes cause, and turn `signs` into a BadImageError.

    Args:
        instead: The cause to give where a library's own words could quote a patient's details.
    """
    try:
        with _NO_WARNINGS:
            yield
    except BadImageError:
        raise
    except Image.DecompressionBombError as error:
        raise TooLargeError(_TOO_MANY_PIXELS) from error
    except signs as error:
        if instead:
            raise BadImageError(f"the file is damaged ({instead})") from None
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise BadImageError(f"the file is damaged ({cause})") from error


def require_usable_size(height: int, width: int) -> None:
    """Refuse a slice that is too large or too small."""
    require_few_pixels(height * width)
    if min(height, width) < MIN_SIDE:
        raise BadImageError(f"the image is smaller than {MIN_SIDE}×{MIN_SIDE} pixels")


def require_few_pixels(count: int) -> None:
    """Refuse a slice of more than MAX_PIXELS pixels."""
    if count > MAX_PIXELS:
        raise TooLargeError(_TOO_MANY_PIXELS)


def require_few_voxels(shape: tuple[int, ...]) -> None:
    """Refuse a volume of more than MAX_VOXELS voxels."""
    if math.prod(shape) > MAX_VOXELS:
        raise TooLargeError(f"the volume has more than {MAX_VOXELS:,} voxels")
