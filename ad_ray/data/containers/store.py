"""Keep unpacked folders in the cache. A folder is whole once its receipt describes it."""

import hashlib
import json
import shutil
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ad_ray.s3 import S3Path
from ad_ray.scratch import remove_abandoned, scratch_folder
from ad_ray.storage import Location, for_each, write_bytes, write_json

_RECEIPT = ".receipt.json"
_DRAFT = ".draft-"
_FORMAT = 1  # Raise it when the same input would be unpacked differently.
_ABANDONED_SECONDS = 24 * 3600


def fingerprint(file: Location) -> str:
    """Identify a file's content: by its hash or, on S3, its ETag."""
    if isinstance(file, S3Path):
        return file.etag()
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def local_copy(file: Location, scratch: Path) -> Path:
    """Return a local path to the file, downloading it into `scratch` if it is on S3."""
    if isinstance(file, Path):
        return file
    copy = scratch / uuid.uuid4().hex
    file.download(copy)
    return copy


def stored(cache: Location, identity: Iterable[object], fill: Callable[[Path], Path]) -> Location:
    """Return the cached folder for `identity`, making it first if it is missing.

    `fill` is given a scratch folder, and returns the folder that it made inside it.
    """
    key = hashlib.sha256(json.dumps([_FORMAT, *identity]).encode()).hexdigest()[:24]
    target = cache / "unpacked" / key
    drafts = target.parent if isinstance(target, Path) else None
    if drafts:
        _remove_abandoned(drafts)
    if not _is_whole(target):
        with scratch_folder(drafts, _DRAFT) as scratch:
            _publish(fill(scratch), target)
    return target


def _is_whole(folder: Location) -> bool:
    if not (receipt := folder / _RECEIPT).is_file():
        return False
    if isinstance(folder, S3Path):
        return True
    # Files are not synced one by one, so a power cut can leave some of them short.
    with suppress(OSError, ValueError):
        sizes = json.loads(receipt.read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    return False


def _publish(draft: Path, target: Location) -> None:
    files = (path for path in draft.rglob("*") if path.is_file())
    sizes = {path.relative_to(draft).as_posix(): path.stat().st_size for path in files}
    write_json(draft / _RECEIPT, sizes)
    if isinstance(target, Path):
        with suppress(OSError):  # Another command was first, or a damaged folder is in the way.
            draft.rename(target)
            return
    if _is_whole(target):
        return
    # Every writer writes the same bytes atomically, so none can harm another.
    for names in (sizes, [_RECEIPT]):
        _copy({target / name: draft / name for name in names})


def _copy(sources: dict[Location, Path]) -> None:
    for_each(list(sources), lambda path: write_bytes(path, sources[path].read_bytes()))


def _remove_abandoned(drafts: Path) -> None:
    remove_abandoned(drafts, _DRAFT)
    # Of those from another machine or an earlier release, only the age is known.
    for draft in drafts.glob(f"{_DRAFT}*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(draft)
