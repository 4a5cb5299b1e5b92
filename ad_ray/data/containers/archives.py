"""Extract a zip or tar archive, trusting none of its names or sizes."""

import bz2
import errno
import gzip
import io
import lzma
import re
import shutil
import stat
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from ad_ray.data.containers.budget import Budget
from ad_ray.data.folders import MAX_FILES, is_clutter, may_be_dicom, may_be_scan
from ad_ray.data.limits import MAX_VOLUME_BYTES, PICTURE_SUFFIXES
from ad_ray.errors import UserError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_DISK_BLOCK = 4096  # What even an empty member costs.
_MAX_NAME, _MAX_PATH = 255, 800  # Bytes; S3's keys end at 1,024.
_MAX_DEPTH = 64
_ZIP_ENCRYPTED, _ZIP_UTF8, _ZIP_UNICODE_FIELD = 0x1, 0x800, 0x7075


class _Refusal(Exception):
    """Completes a sentence that starts with the archive's name."""


class _Member(NamedTuple):
    name: str
    kind: int  # One of stat's S_IF… values.
    open: Callable[[], Any]


def extract(archive: Path, folder: Path, shown_as: object) -> None:
    """Extract `archive` into the empty `folder`. Messages call the archive `shown_as`."""
    budget = Budget(shown_as, archive.stat().st_size, folder)
    try:
        for member in _members(archive, folder, shown_as, budget):
            _write(member, folder)
    except _Refusal as refusal:
        raise UserError(f"{shown_as} {refusal}") from None
    except (*DAMAGE, NotImplementedError, RecursionError, OSError) as error:
        # Decompressors raise OSError too, and a damaged offset makes a seek invalid.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise UserError(
            f"{shown_as} is damaged or truncated ({str(error)[:100]}). Download or pack it again."
        ) from error
    if not any(folder.iterdir()):
        raise UserError(f"{shown_as} holds no files.")


def first_volume(archive: Path) -> bytes | None:
    """Return the first file of a volume in an archive. None if it has none, or cannot be read."""
    with suppress(UserError, _Refusal, *DAMAGE, NotImplementedError, RecursionError, OSError):
        budget = Budget(archive, archive.stat().st_size, archive.parent, writes=False)
        # No folder is below a file, so a hard link's target is never looked up on the disk.
        for member in _members(archive, archive, archive, budget):
            path = "/".join(_path_of(member))
            if may_be_scan(path) and not path.lower().endswith((*PICTURE_SUFFIXES, ".hdr")):
                with member.open() as file:
                    content: bytes = file.read(MAX_VOLUME_BYTES)
                if not may_be_dicom(path) or content[128:132] == b"DICM":
                    return content
    return None


def _members(archive: Path, folder: Path, shown_as: object, budget: Budget) -> Iterator[_Member]:
    is_zip = str(shown_as).lower().endswith(".zip")
    return _zip_members(archive, budget) if is_zip else _tar_members(archive, folder, budget)


def _parts(name: str) -> list[str]:
    # Windows PowerShell separates with backslashes, and macOS writes accents decomposed.
    path = unicodedata.normalize("NFC", name).replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if _ABSOLUTE.match(path) or ".." in parts:
        raise _Refusal(
            f"has a member that escapes its folder: {name[:200]!r}. Pack it with relative paths."
        )
    sizes = [len(part.encode()) for part in parts]
    if len(sizes) > _MAX_DEPTH or sum(sizes) > _MAX_PATH or max(sizes, default=0) > _MAX_NAME:
        raise _Refusal(f"has a member whose name is too long: {name[:60]!r}…")
    return parts


def _path_of(member: _Member) -> list[str]:
    """Empty for a folder or clutter."""
    parts = _parts(member.name)
    if member.kind == stat.S_IFDIR or any(map(is_clutter, parts)):
        return []
    if member.kind != stat.S_IFREG:
        kind = "a symbolic link" if member.kind == stat.S_IFLNK else "a device or pipe"
        raise _Refusal(f"holds {kind}: {member.name!r}. Pack ordinary files only.")
    if not parts:
        raise _Refusal("has a member with no name.")
    return parts


def _write(member: _Member, folder: Path) -> None:
    if not (parts := _path_of(member)):
        return
    path = folder.joinpath(*parts)
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
        with member.open() as content, path.open("xb") as file:
            shutil.copyfileobj(content, file)
    except (FileExistsError, NotADirectoryError):
        raise _Refusal(f"has two members with one name: {member.name!r}. Keep one.") from None


def _require_few(count: int) -> None:
    if count > MAX_FILES:
        raise _Refusal(f"has more than {MAX_FILES:,} members, which is the limit.")


def _decode(name: bytes, legacy_encoding: str) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode(legacy_encoding)


def _zip_name(info: zipfile.ZipInfo) -> str:
    if info.flag_bits & _ZIP_UTF8:
        return info.filename
    raw, extra = info.orig_filename.encode("cp437"), info.extra
    while len(extra) >= 4:  # Python reads this field itself only from 3.12.
        field, size = struct.unpack_from("<HH", extra)
        if field == _ZIP_UNICODE_FIELD and extra[5:9] == struct.pack("<I", zlib.crc32(raw)):
            return extra[9 : 4 + size].decode()
        extra = extra[4 + size :]
    return _decode(raw, "cp850")  # What Windows writes in western Europe.


def zip_files(zipped: zipfile.ZipFile, shown_as: object) -> list[tuple[str, zipfile.ZipInfo]]:
    """List a zip's files by their paths, without clutter. Raises UserError, or one of DAMAGE."""
    try:
        members = [(_path_of(_zip_member(zipped, info)), info) for info in _zip_infos(zipped)]
    except _Refusal as refusal:
        raise UserError(f"{shown_as} {refusal}") from None
    return [("/".join(parts), info) for parts, info in members if parts]


def _zip_infos(zipped: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    infos = zipped.infolist()
    _require_few(len(infos))
    if any(b"PK\1\2" in info.comment for info in infos):  # They would be dropped in silence.
        raise zipfile.BadZipFile("an entry's length covers the entries after it")
    if any(info.flag_bits & _ZIP_ENCRYPTED for info in infos):
        raise _Refusal("is encrypted. Unpack it yourself and give the folder.")
    # Only for these two does zipfile stop at the size that a member declares.
    if {info.compress_type for info in infos} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise _Refusal(
            "uses an unsupported compression; only deflate is read. "
            "Unpack it yourself and give the folder."
        )
    return infos


def _zip_member(zipped: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Member:
    name = _zip_name(info)
    kind = stat.S_IFMT(info.external_attr >> 16) or stat.S_IFREG
    is_folder = name.endswith(("/", "\\"))
    return _Member(name, stat.S_IFDIR if is_folder else kind, partial(zipped.open, info))


def _zip_members(archive: Path, budget: Budget) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        infos = _zip_infos(zipped)
        budget.spend(sum(info.file_size + _DISK_BLOCK for info in infos))
        yield from (_zip_member(zipped, info) for info in infos)


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile would take a damaged or missing header for the archive's end."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from None


class _Metered(io.BufferedIOBase):
    """Headers and padding can be a bomb too, and no member's size counts them."""

    def __init__(self, stream: io.BufferedIOBase, budget: Budget) -> None:
        self._stream, self._budget = stream, budget

    def read(self, size: int | None = -1) -> bytes:
        self._budget.require_room(self._stream.tell())
        return self._stream.read(size)


def _tar_members(archive: Path, folder: Path, budget: Budget) -> Iterator[_Member]:
    with archive.open("rb") as file:
        start = file.read(8)
    opener = next((use for magic, use in _DECOMPRESSORS.items() if start.startswith(magic)), open)
    with opener(archive, "rb") as stream:
        metered = _Metered(stream, budget)
        with tarfile.open(
            fileobj=metered, mode="r|", tarinfo=_StrictHeader, encoding="utf-8"
        ) as tar:
            for count, info in enumerate(tar, 1):
                _require_few(count)
                budget.spend(max(info.size, 0) + _DISK_BLOCK)
                name = _tar_name(info.name)
                if info.islnk():
                    target = folder.joinpath(*_parts(_tar_name(info.linkname)))
                    yield _Member(name, stat.S_IFREG, partial(_open_linked, target, budget))
                else:
                    yield _Member(name, _tar_kind(info), partial(tar.extractfile, info))
        while metered.read(2**20):  # The checksum comes last.
            pass


def _tar_name(name: str) -> str:
    return _decode(name.encode(errors="surrogateescape"), "latin-1")


def _tar_kind(info: tarfile.TarInfo) -> int:
    if info.isreg():
        return stat.S_IFREG
    return stat.S_IFDIR if info.isdir() else stat.S_IFLNK if info.issym() else stat.S_IFCHR


def _open_linked(target: Path, budget: Budget) -> io.BufferedReader:
    if not target.is_file():
        raise _Refusal(f"has a hard link to a file that it does not hold: {target.name!r}.")
    budget.spend(target.stat().st_size)
    return target.open("rb")
