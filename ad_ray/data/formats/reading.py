"""Read a scan in any format. Training and serving both call this.

Formats are told from their bytes, since uploads have no names to trust.
"""

from collections.abc import Sequence

from ad_ray.data.formats import mgh, nifti, picture
from ad_ray.data.formats.background import lower_background
from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.limits import refusing_damage
from ad_ray.data.scans import PictureScan, Scan, VolumeScan
from ad_ray.errors import BadImageError, UnsupportedFormatError


def peek(content: bytes) -> FileInfo:
    """Read one file's header. It never raises, since decoding is what names a file's fault."""
    kind = "other"
    try:
        if (kind := _kind_of(content)) == "picture":
            return picture.peek(content)
        with refusing_damage():
            if kind == "dicom":
                from ad_ray.data.formats import dicom

                return dicom.peek(content)
            if kind == "mgh":
                return mgh.peek(content)
            return FileInfo(kind) if kind == "other" else nifti.peek(content)
    except Exception:
        return FileInfo(kind)


@refusing_damage()
def decode_scan(contents: Sequence[bytes], gain: float = 0) -> Scan:
    """Decode one scan's files, given in any order, to the whole scan. Raises BadImageError.

    Args:
        gain: For a picture of more than 8 bits, its subject's gain.
    """
    if not all(contents):
        raise BadImageError("the file is empty")
    kinds = [_kind_of(content) for content in contents]
    if kinds == ["picture"]:
        return PictureScan(picture.decode(contents[0], gain))
    volume = _read_volume(contents, kinds)
    lower_background(volume.voxels)
    return volume


def _read_volume(contents: Sequence[bytes], kinds: list[str]) -> VolumeScan:
    match sorted(kinds):
        case ["nifti"]:
            return nifti.read(contents[0])
        case ["mgh"]:
            return mgh.read(contents[0])
        case ["header", "other"]:
            header = kinds.index("header")
            return nifti.read(contents[header], contents[1 - header])
        case ["dicom", *_, "dicom"] | ["dicom"]:
            from ad_ray.data.formats import dicom

            return dicom.read(contents)
        case ["header"]:
            raise BadImageError("the file is the header of a pair, and its .img is missing")
        case ["other"]:
            raise UnsupportedFormatError(
                "the file is not a readable JPEG, PNG, TIFF, NIfTI, MGZ or DICOM file, "
                "nor an .img beside its .hdr"
            )
    raise BadImageError("the files are not one scan")


def _kind_of(content: bytes) -> str:
    if content[128:132] == b"DICM":  # First, since its preamble may be a TIFF's header.
        return "dicom"
    if content.startswith(picture.PICTURE_SIGNATURES):
        return "picture"
    with refusing_damage():
        return "mgh" if mgh.is_mgh(content) else nifti.kind_of(content)
