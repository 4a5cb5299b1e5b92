"""Name each scan's output files after its own path."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

PREPARED, MASKS = "prepared", "masks"

_SUFFIX = re.compile(r"(\.(nii|hdr|img|mg[hz]|dcm|dicom|ima))*(\.gz)?$", re.IGNORECASE)
# What Windows refuses, so that the folder can be copied anywhere; and a dot, which hides a file.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"\\|?*]|^\.|[. ]$')
_OUR_SUFFIX = re.compile(r"\.(?=nii\.gz$)", re.IGNORECASE)
_MOST_BYTES = 200  # Disks allow 255 in a name.


def output_names(paths: Sequence[str]) -> dict[str, str]:
    """Give each path a relative one with no suffix, distinct even on a disk that ignores case.

    Folders are kept, as they may name the class or the subject. Paths that would share a name
    each get a hash of their own, so that adding a scan never gives it another's name.
    """
    names = {path: _plain_name(path) for path in paths}
    while True:
        uses = Counter(map(_as_a_disk_sees, names.values()))
        shared = [path for path, name in names.items() if uses[_as_a_disk_sees(name)] > 1]
        if not shared:
            return names
        for path in shared:
            names[path] += "-" + hashlib.sha256(path.encode()).hexdigest()[:8]


def files_named(name: str) -> tuple[str, str]:
    """Return the prepared scan's path and its mask's, relative to the output folder."""
    return f"{PREPARED}/{name}.nii.gz", f"{MASKS}/{name}_mask.nii.gz"


def is_safe(name: str) -> bool:
    """Tell whether a name stays below the folder that it is joined to."""
    return all(part and not _UNSAFE.search(part) for part in name.split("/"))


def _plain_name(path: str) -> str:
    *folders, file = [part for part in path.split("/") if part not in ("", ".")] or [""]
    # A folder must not have the name that a file beside it gets.
    parts = [*(_OUR_SUFFIX.sub("_", _safe(name)) for name in folders), _safe(_SUFFIX.sub("", file))]
    return "/".join(part or "scan" for part in parts)


def _safe(part: str) -> str:
    return _UNSAFE.sub("_", part.encode()[:_MOST_BYTES].decode(errors="ignore"))


def _as_a_disk_sees(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())
