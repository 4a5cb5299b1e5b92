"""Turn a packed DATA argument into a plain folder."""

import re
import shutil
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ad_ray.data.containers.archives import ARCHIVE_SUFFIXES, extract
from ad_ray.data.containers.cards import read_cards
from ad_ray.data.containers.hub import download
from ad_ray.data.containers.parquet import TABLE, ParquetPart, convert, split_named
from ad_ray.data.containers.several import archives_among_scans, combine
from ad_ray.data.containers.store import fingerprint, local_copy, stored
from ad_ray.data.folders import is_clutter, walk
from ad_ray.errors import UserError, name_some
from ad_ray.storage import HUB_SCHEME, Location, for_each, locate

_PARQUET = ".parquet"
_DOCUMENTS = re.compile(r"(\.(md|txt|json|ya?ml|[ct]sv|xlsx|pdf|py)|licen[cs]e|readme)$", re.I)
_HUB_NUMBERING = re.compile(r"-\d{5}-of-\d{5}")
_MAX_PARQUET_DEPTH = 3  # As in wrapper/config/train/.
_MAX_OTHER_FILES = 20  # Files beside packed data; a folder with more is plain.


class Unpacked(NamedTuple):
    """A data set as plain files."""

    root: Location  # A folder of ordinary files.
    table: Location | None  # For parquet, a CSV: path, label and the other columns.


def unpack(data: Location | str, cache: Location, needs_labels: bool = True) -> Unpacked:
    """Unpack archives, parquet files or an hf:// data set into `cache`.

    A plain folder, or a path that does not exist, comes back unchanged. Without `needs_labels`,
    parquet's labels are not read, so `cache` must be one that nothing else uses.
    """
    from_hub = str(data).startswith(HUB_SCHEME)
    source = download(str(data)) if from_hub else locate(data)

    def open_archive(archive: Location) -> Location:
        fill = partial(_from_archive, archive, _name(archive, source, data), needs_labels)
        return stored(cache, [fingerprint(archive)], fill)

    if parts := _parquet_files(source):
        cards = read_cards(parts[0]) if needs_labels else None
        # A card may give each folder its own class names.
        folders = str(parts[0]).split("/")[-3:-1] if cards else []
        identity = [list(map(_split, parts)), for_each(parts, fingerprint), cards, folders]
        root = stored(cache, identity, partial(_from_parquet, parts, cards, data, source))
    elif archive := _archive(source):
        root = open_archive(archive)
    elif paths := _several_archives(source):
        opened = {path: open_archive(source / path) for path in paths}
        if any((folder / TABLE).is_file() for folder in opened.values()):
            raise UserError(
                f"There are several archives, with parquet data: {name_some(paths)}. "
                "Give the one to use."
            )
        root = combine(source, opened, cache)
    elif from_hub and isinstance(source, Path) and source.is_dir():
        # The hub's cache holds links, on a disk that other nodes may not see.
        files = {name: fingerprint(source / name) for name in sorted(walk(source))}
        root = stored(cache, [files], partial(_from_folder, source))
    else:
        return Unpacked(source, None)
    return Unpacked(root, root / TABLE if (root / TABLE).is_file() else None)


def packed_in(source: Location) -> Location | None:
    """Return the one archive that `unpack` would open, `source` if it would open more, or None."""
    if _parquet_files(source):
        return source
    return _archive(source) or (source if _several_archives(source) else None)


def _packed_files(source: Location, suffixes: tuple[str, ...]) -> list[str]:
    """Relative paths, or none for a folder of scans, of which only the start is listed."""
    packed: list[str] = []
    others: list[str] = []
    for path in walk(source) if source.is_dir() else ():
        (packed if path.lower().endswith(suffixes) else others).append(path)
        if len(others) > _MAX_OTHER_FILES:
            return []
    if not all(map(_DOCUMENTS.search, others)):
        # Beside pictures, such as a README's, only the hub's own naming marks the data.
        packed = [path for path in packed if _HUB_NUMBERING.search(path)]
    return sorted(packed)


def _is_file_of(source: Location, suffixes: tuple[str, ...]) -> bool:
    return source.name.lower().endswith(suffixes) and source.is_file()


def _parquet_files(source: Location) -> list[Location]:
    if _is_file_of(source, (_PARQUET,)):
        return [source]
    paths = [p for p in _packed_files(source, (_PARQUET,)) if p.count("/") <= _MAX_PARQUET_DEPTH]
    folders = (PurePosixPath(path).parent for path in paths)
    configs = {f.parent if split_named(f.name) else f for f in folders}
    if len(configs) > 1:  # They often hold the same images, which would then count twice.
        raise UserError(
            f"There are parquet files in several folders: {name_some(sorted(configs))}. "
            "Give the one to use."
        )
    return [source / path for path in paths]


def _split(parquet: Location) -> str:
    return split_named(*re.split(r"[\W_]+", parquet.name), parquet.absolute().parent.name)


def _archive(source: Location) -> Location | None:
    if _is_file_of(source, ARCHIVE_SUFFIXES):
        return source
    paths = _packed_files(source, ARCHIVE_SUFFIXES)
    return source / paths[0] if len(paths) == 1 else None


def _several_archives(source: Location) -> list[str]:
    """Those of a folder that holds little else, or those worth opening among a disk's scans."""
    if paths := _packed_files(source, ARCHIVE_SUFFIXES):
        return paths
    return archives_among_scans(source) if isinstance(source, Path) and source.is_dir() else []


def _name(file: Location, source: Location, shown_as: object) -> str:
    """For messages: `file`, below what the user gave and not below our copy of it."""
    if str(source) == str(shown_as):
        return str(file)
    return f"{shown_as}{str(file).removeprefix(str(source))}"


def _from_archive(archive: Location, shown_as: str, needs_labels: bool, scratch: Path) -> Path:
    (folder := scratch / "members").mkdir()
    extract(local_copy(archive, scratch), folder, shown_as)
    if parts := _parquet_files(folder):
        cards = read_cards(parts[0]) if needs_labels else None
        return _from_parquet(parts, cards, shown_as, folder, scratch)
    return folder


def _from_folder(source: Path, scratch: Path) -> Path:
    return shutil.copytree(source, scratch / "files", ignore=lambda _, n: [*filter(is_clutter, n)])


def _from_parquet(
    parts: list[Location],
    cards: dict[str, str] | None,
    shown_as: object,
    source: Location,
    scratch: Path,
) -> Path:
    (folder := scratch / "images").mkdir()
    names = (_name(parquet, source, shown_as) for parquet in parts)
    copies = (local_copy(parquet, scratch) for parquet in parts)
    convert(list(map(ParquetPart, names, copies, map(_split, parts))), cards, folder, shown_as)
    return folder
