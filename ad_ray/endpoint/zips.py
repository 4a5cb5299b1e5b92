"""The files inside an uploaded zip. Each is inflated when it is read, and none reaches the disk."""

import io
import zipfile
from dataclasses import dataclass

from ad_ray.data.containers.archives import DAMAGE, zip_files
from ad_ray.data.containers.budget import ANY_RATIO_BYTES, MAX_RATIO
from ad_ray.endpoint.body import Part
from ad_ray.errors import BadImageError, TooLargeError, UserError

_SIGNATURES = (b"PK\3\4", b"PK\5\6")  # The second is an empty zip's.
_MOST_LISTING_BYTES = 2**23
# zipfile's own messages quote a member's name, which may be a patient's.
_DAMAGED = "the zip is damaged or cut short; pack it again"


@dataclass(frozen=True, slots=True)
class Member:
    """One file of a zip."""

    zipped: zipfile.ZipFile
    entry: zipfile.ZipInfo

    @property
    def size(self) -> int:
        return self.entry.file_size

    def read(self, most: int) -> bytes:
        """Return up to `most` of the file's bytes. Raises BadImageError."""
        try:
            with self.zipped.open(self.entry) as file:
                return file.read(min(most, self.size + 1))
        except (*DAMAGE, NotImplementedError, OverflowError):
            raise BadImageError(_DAMAGED) from None


def is_zip(part: Part) -> bool:
    """Tell from the signature, since uploads have no names."""
    return part.read(4) in _SIGNATURES


def list_zip(part: Part) -> list[tuple[str, Member]]:
    """Return a zip's files, sorted by their paths. Raises BadImageError."""
    file = _PartAsFile(part)
    try:
        zipped = zipfile.ZipFile(file)
        entries = zip_files(zipped, "the zip")
    except BadImageError:
        raise
    except UserError:
        raise BadImageError(
            "the zip is encrypted, uses a compression other than deflate, or holds links or "
            "paths that leave its folder; unpack it and send its files"
        ) from None
    except (*DAMAGE, NotImplementedError, OverflowError):
        raise BadImageError(_DAMAGED) from None
    file.is_listed = True
    if not entries:
        raise BadImageError("the zip holds no files")
    return [(path, Member(zipped, entry)) for path, entry in sorted(entries, key=lambda e: e[0])]


def require_plausible_ratio(unpacked: int, packed: int) -> None:
    """Refuse zips that expand further than scans do."""
    if unpacked > max(ANY_RATIO_BYTES, MAX_RATIO * packed):
        raise TooLargeError(f"The request unpacks to over {MAX_RATIO} times its size.")


class _PartAsFile(io.RawIOBase):
    def __init__(self, part: Part) -> None:
        self._part, self._position, self.is_listed = part, 0, False

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self._part.size)[whence])
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        size = self._part.size - self._position if size is None or size < 0 else size
        # zipfile reads the whole list of files at once, and makes an object of each.
        if not self.is_listed and size > _MOST_LISTING_BYTES:
            raise TooLargeError("the zip holds too many files")
        content = self._part.read(size, self._position)
        self._position += len(content)
        return content
