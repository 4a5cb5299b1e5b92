"""Find image files, and read their class and the data's own split from the folders."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ad_ray.errors import UserError, name_some
from ad_ray.s3 import S3Path
from ad_ray.storage import Location

MAX_IMAGES = 100_000
MAX_FILES = 500_000  # A DICOM series has a file for each of its slices.
AUGMENTED = "augmented"
_SUFFIXES = {".jpg", ".jpeg", ".png"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    # The two halves of Kaggle's augmented set.
    "originaldataset": "original",
    "augmentedalzheimerdataset": AUGMENTED,
}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def _fail(error: OSError) -> None:
    raise error


def _walk(root: Location) -> Iterator[str]:
    if isinstance(root, S3Path):
        yield from (path for path in root.walk() if not any(map(is_clutter, path.split("/"))))
        return
    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=_fail, followlinks=True):
        here = Path(folder)
        visited.add(here.resolve())
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not is_clutter(name) and (here / name).resolve() not in visited
        )
        yield from ((here.relative_to(root) / n).as_posix() for n in names if not is_clutter(n))


def list_files(root: Location) -> tuple[list[str], list[str]]:
    """The images below `root`, and the other files, as sorted relative paths."""
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise UserError(f"{root} {problem}. Give a folder of JPEG or PNG slices.")
    images: list[str] = []
    others: list[str] = []
    for path in _walk(root):
        (images if PurePosixPath(path).suffix.lower() in _SUFFIXES else others).append(path)
        if len(images) > MAX_IMAGES:
            raise UserError(f"{root} holds more than {MAX_IMAGES:,} images, which is the limit.")
    if not images:
        raise UserError(f"{root} holds no JPEG or PNG files.")
    if garbled := [
        ascii(path) for path in images if path != path.encode(errors="replace").decode()
    ]:
        raise UserError(f"These file names are not UTF-8; rename them: {name_some(garbled)}.")
    return sorted(images), sorted(others)


def split_of(path: str) -> str:
    """Such as `train` or `test`, where the data has such folders, else empty."""
    folders = PurePosixPath(path).parts[:-1]
    splits = [_SPLITS[name.casefold()] for name in folders if name.casefold() in _SPLITS]
    return AUGMENTED if AUGMENTED in splits else next(iter(splits), "")


def folder_labels(paths: list[str]) -> list[str]:
    """Each image's class: its folder, not counting `train/` and `test/`."""
    folders = [
        [name for name in PurePosixPath(path).parts[:-1] if name.casefold() not in _SPLITS]
        for path in paths
    ]
    if loose := [path for path, names in zip(paths, folders, strict=True) if not names]:
        raise UserError(
            f"These images are in no class folder: {name_some(loose)}. "
            "Put each class in its own folder, or give --labels."
        )
    parents = sorted({"/".join(names[:-1]) or "." for names in folders})
    if len(parents) > 1:
        raise UserError(
            f"It is unclear which folders are classes: there are image folders in "
            f"{name_some(parents)}. Name the one folder that holds the classes, or give --labels."
        )
    return [names[-1] for names in folders]
