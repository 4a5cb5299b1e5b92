"""Find scans, and read their class and the data's own split from the folders."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from ad_ray.data.classes import is_diagnosis
from ad_ray.data.layouts import subject_in
from ad_ray.data.limits import PICTURE_SUFFIXES
from ad_ray.errors import UserError, name_some
from ad_ray.s3 import S3Path
from ad_ray.storage import Location

MAX_IMAGES = 100_000
MAX_FILES = 500_000  # A DICOM series has a file for each of its slices.
AUGMENTED = "augmented"
PREPARED_RECORD = ".prepared.json"  # Marks a folder that `prepare` wrote.
_PICTURE = re.compile(f"({'|'.join(map(re.escape, PICTURE_SUFFIXES))})$", re.IGNORECASE)
_SCAN = re.compile(
    rf"{_PICTURE.pattern}|\.(dcm|dicom|ima|mg[hz]|(nii|hdr|img)(\.gz)?)$", re.IGNORECASE
)
_UNTYPED = re.compile(r"(^|/)[^./]+$|\.\d+$")
_COPIES = re.compile(r"^(?!.*(non?|not|un)[ _-]?augmented).*augmented", re.IGNORECASE)
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    # The two halves of Kaggle's augmented set.
    "originaldataset": "original",
    "augmentedalzheimerdataset": AUGMENTED,
}


class NoLabelsError(UserError):
    """The folders do not say which class an image has."""


def is_clutter(name: str) -> bool:
    """Tell whether a file or folder is hidden, or one that an operating system adds."""
    return name.startswith(".") or name.casefold() in _CLUTTER


def _fail(error: OSError) -> None:
    raise error


def _outputs(is_root: bool) -> tuple[str, ...]:
    """What `prepare` wrote beside its record. Its scans count only if their folder was named."""
    return ("masks", "previews", "cache", "logs", "report.html", *["prepared"] * (not is_root))


def _walk_keys(root: S3Path) -> Iterator[str]:
    """Keys come sorted, so a record comes before the files that it describes."""
    outputs: tuple[str, ...] = ()
    for path in root.walk():
        if path.rpartition("/")[2] == PREPARED_RECORD:
            folder = path.removesuffix(PREPARED_RECORD)
            outputs += tuple(f"{folder}{name}/" for name in _outputs(not folder))
        if not (any(map(is_clutter, path.split("/"))) or f"{path}/".startswith(outputs)):
            yield path


def walk(root: Location) -> Iterator[str]:
    """Yield the relative path of every file below `root`, without clutter or `prepare`'s output."""
    if isinstance(root, S3Path):
        yield from _walk_keys(root)
        return
    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=_fail, followlinks=True):
        here = Path(folder)
        visited.add(here.resolve())
        outputs = _outputs(here == root) if PREPARED_RECORD in names else ()
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not (is_clutter(name) or name in outputs or (here / name).resolve() in visited)
        )
        prefix = "".join(f"{name}/" for name in here.relative_to(root).parts)
        yield from (prefix + name for name in names if not (is_clutter(name) or name in outputs))


def list_files(root: Location) -> tuple[list[str], list[str]]:
    """List the files below `root` that may be scans, and the others, as sorted relative paths."""
    if not root.is_dir():
        problem = "is not a folder or an archive" if root.exists() else "does not exist"
        raise UserError(f"{root} {problem}. Give a folder of scans.")
    scans: list[str] = []
    others: list[str] = []
    for path in walk(root):
        (scans if may_be_scan(path) else others).append(path)
        if len(scans) + len(others) > MAX_FILES:
            raise UserError(f"{root} holds more than {MAX_FILES:,} files, which is the limit.")
    if not scans:
        raise no_scans(root)
    require_few_enough(root, sum(1 for path in scans if _PICTURE.search(path)))
    if garbled := [ascii(path) for path in scans if path != path.encode(errors="replace").decode()]:
        raise UserError(f"These file names are not UTF-8; rename them: {name_some(garbled)}.")
    return sorted(scans), sorted(others)


def may_be_scan(path: str) -> bool:
    """Tell whether a file's name leaves open that it is a scan, or part of one."""
    return bool(_SCAN.search(path)) or may_be_dicom(path)


def may_be_dicom(path: str) -> bool:
    """Tell whether a name is like IM0001 or 1.2.840.5, so that only the content can tell."""
    return bool(_UNTYPED.search(path)) and not path.upper().endswith("DICOMDIR")


def no_scans(root: object) -> UserError:
    """Make the error for a folder without scans."""
    return UserError(f"{root} holds no JPEG, PNG, TIFF, NIfTI, Analyze, MGZ or DICOM files.")


def require_few_enough(root: Location, images: int) -> None:
    """Refuse a data set with more than MAX_IMAGES images."""
    if images > MAX_IMAGES:
        raise UserError(f"{root} holds more than {MAX_IMAGES:,} slices, which is the limit.")


def split_of(path: str) -> str:
    """Return the split that a path's folders name, such as "train" or "test", or else ""."""
    splits = [_SPLITS[n] for n in path.casefold().split("/")[:-1] if n in _SPLITS]
    return AUGMENTED if AUGMENTED in splits else next(iter(splits), "")


def find_copies(paths: Sequence[str]) -> set[str]:
    """Find the augmented copies: files in a folder so called, unless it holds all the data."""
    wrapping = _wrapping([path.split("/")[:-1] for path in paths])
    return {
        path
        for path in paths
        if split_of(path) == AUGMENTED
        or (split_of(path) != "original" and any(map(_COPIES.search, path.split("/")[wrapping:-1])))
    }


def _wrapping(folders: Sequence[Sequence[str]]) -> int:
    """How many folders they all begin with."""
    levels = zip(*folders, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _named_folders(path: str) -> list[str]:
    """Those above any subject's own, not counting `train/` and `test/`."""
    return without_splits(takewhile(lambda name: not subject_in(name), path.split("/")[:-1]))


def without_splits(names: Iterable[str]) -> list[str]:
    """Drop the folder names that name a split, such as "train"."""
    return [name for name in names if name.casefold() not in _SPLITS]


def folder_label(path: str) -> str:
    """Return the name of the nearest folder that can be a class, or else ""."""
    return next(reversed(_named_folders(path)), "")


def folder_labels(paths: Sequence[str], nested: bool) -> list[str]:
    """Read each scan's class from its folders, or raise NoLabelsError.

    With `nested`, as for volumes, a class's folder may hold further folders.
    """
    folders = list(map(_named_folders, paths))
    if nested and len(set(map(tuple, folders))) > 1:
        wrapping = _wrapping(folders)
        # In site/CN/ the sites are not the classes.
        if not any(is_diagnosis(name) for names in folders for name in names[wrapping + 1 :]):
            folders = [names[wrapping : wrapping + 1] for names in folders]
    if loose := [path for path, names in zip(paths, folders, strict=True) if not names]:
        raise NoLabelsError(
            f"These images are in no class folder: {name_some(loose)}. "
            "Put each class in its own folder, or give --labels."
        )
    parents = sorted({"/".join(names[:-1]) or "." for names in folders})
    if len(parents) > 1:
        raise NoLabelsError(
            f"It is unclear which folders are classes: there are image folders in "
            f"{name_some(parents)}. Name the one folder that holds the classes, or give --labels."
        )
    return [names[-1] for names in folders]
