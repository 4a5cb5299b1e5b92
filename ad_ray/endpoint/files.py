"""A request's files, with those in its zips. They are read when needed, a scan at a time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, overload

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.grouping import group
from ad_ray.data.formats.reading import peek
from ad_ray.data.limits import MAX_FILE_BYTES, MAX_VOLUME_BYTES
from ad_ray.endpoint.asgi import refusing
from ad_ray.endpoint.body import Part
from ad_ray.endpoint.limits import Limits
from ad_ray.endpoint.zips import Member, is_zip, list_zip, require_plausible_ratio
from ad_ray.errors import TooLargeError

# The most that is read at once: one series, or all the pictures.
_MOST_BYTES_TOGETHER = 2 * MAX_VOLUME_BYTES
_MOST_BYTES_INFLATED = 2**27  # Kept from reading the headers, to save inflating them again.
_SIGNATURE_BYTES = 132


class _File(NamedTuple):
    position: int  # Of the uploaded file that it is, or is in.
    path: str  # Within its zip. It helps to choose scans, and is never shown.
    source: Part | Member


class Files(Sequence[bytes]):
    """The files' contents and headers. Sizes come from these, before anything is decoded."""

    def __init__(self, parts: Sequence[Part], limits: Limits) -> None:
        """Read every header. Raises UserError, or an HTTPException that blames one upload."""
        self._files = _unpack(parts, limits)
        self.infos: list[FileInfo] = []
        self._inflated: dict[int, bytes] = {}
        room = _MOST_BYTES_INFLATED
        for number, (position, _, source) in enumerate(self._files):
            with refusing(position):
                self.infos.append(peek(content := source.read(MAX_FILE_BYTES)))
            if self.is_zipped(number) and source.size < min(room, MAX_FILE_BYTES):
                self._inflated[number], room = content, room - source.size
        paths = [file.path for file in self._files]
        self.names = paths if any(paths) else None
        self.groups = group(self.infos, self.names)
        pictures = [n for n, info in enumerate(self.infos) if info.kind == "picture"]
        self._too_large = {
            file
            for files in (pictures, *(scan.files for scan in self.groups))
            if len(files) > 1 and self._size_of(files) > _MOST_BYTES_TOGETHER
            for file in files
        }

    def __len__(self) -> int:
        return len(self._files)

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        """Raises BadImageError if the file is too large, or its zip is damaged."""
        if isinstance(index, slice):
            return [self[file] for file in range(len(self))[index]]
        source = self._files[index].source
        limit = MAX_FILE_BYTES if self.infos[index].kind == "picture" else MAX_VOLUME_BYTES
        if source.size > limit:
            raise TooLargeError(f"the file is larger than {limit >> 20} MiB")
        if index in self._too_large:
            raise TooLargeError(f"the slices take over {_MOST_BYTES_TOGETHER >> 20} MiB in all")
        return self._inflated.get(index) or source.read(limit)

    def bytes_to_read(self, files: Iterable[int]) -> int:
        """Return the memory that these files take when they are read together."""
        return min(self._size_of(files), _MOST_BYTES_TOGETHER)

    def _size_of(self, files: Iterable[int]) -> int:
        return sum(self._files[file].source.size for file in files)

    def position_of(self, file: int) -> int:
        """Return which upload, from 0, is this file or holds it."""
        return self._files[file].position

    def is_zipped(self, file: int) -> bool:
        """Tell whether this file is inside a zip."""
        return isinstance(self._files[file].source, Member)


def _unpack(parts: Sequence[Part], limits: Limits) -> list[_File]:
    """A zip is judged by the sizes that it declares, beyond which nothing is ever inflated."""
    files: list[_File] = []
    entries = 0  # A zip's folders and clutter take memory too.
    # Beside DICOM files a zip is something else that was exported, such as a viewer's .jar.
    opens_zips = any(map(is_zip, parts)) and not any(map(_is_dicom, parts))
    for position, part in enumerate(parts):
        if opens_zips and is_zip(part):
            with refusing(position):
                members = list_zip(part)
            files += [_File(position, f"{position}/{path}", one) for path, one in members]
            entries += len(members[0][1].zipped.infolist())
        else:
            files.append(_File(position, "", part))
            entries += 1
        if entries > limits.files:
            raise TooLargeError(f"The request holds over {limits.files:,} files.")
    if (unpacked := sum(file.source.size for file in files)) > limits.unpacked_bytes:
        raise TooLargeError(f"The request unpacks to over {limits.unpacked_bytes >> 20:,} MiB.")
    require_plausible_ratio(unpacked, sum(part.size for part in parts))
    return files


def _is_dicom(part: Part) -> bool:
    return peek(part.read(_SIGNATURE_BYTES)).kind == "dicom"
