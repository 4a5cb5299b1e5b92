"""Write the images of a parquet data set as files, and its other columns as a table."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ad_ray.data.containers.budget import Budget
from ad_ray.data.containers.cards import class_names
from ad_ray.data.folders import require_few_enough, split_of
from ad_ray.data.layouts import subject_in
from ad_ray.data.tables.cells import column_name
from ad_ray.data.tables.labels import LABEL
from ad_ray.errors import UserError, name_some
from ad_ray.storage import write_csv

TABLE = ".table.csv"
_BATCH_ROWS = 32
_MAX_ID = 100
_SPLITS = ("train", "validation", "test")
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "dcm": rb".{128}DICM",
    "tif": rb"II\*\0|MM\0\*",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8",
    "bmp": rb"BM",
}


class ParquetPart(NamedTuple):
    """One of the parquet files that make up a data set."""

    name: str  # As the user knows it; `file` may be a temporary copy.
    file: Path
    split: str


def split_named(*names: str) -> str:
    """Return the first split that these names mean, in our spelling, or else ""."""
    splits = (split_of(f"{name}/file") for name in names)
    return next((split for split in splits if split in _SPLITS), "")


def convert(
    parts: list[ParquetPart], cards: dict[str, str] | None, folder: Path, shown_as: Any
) -> None:
    """Write the parts' images into `folder`, with a label table of their other columns.

    `cards` is from `read_cards`, or None if no label is needed. Messages call the data set
    `shown_as`.
    """
    import pyarrow.parquet as pq

    budget = Budget(shown_as, sum(parquet.file.stat().st_size for parquet in parts), folder)
    footers = []
    for parquet in parts:
        with _explained(parquet):
            footers.append(pq.read_metadata(parquet.file))
    count = sum(footer.num_rows for footer in footers)
    require_few_enough(shown_as, count)
    if not count:
        raise UserError(f"{shown_as} holds no rows.")
    groups = (footer.row_group(n) for footer in footers for n in range(footer.num_row_groups))
    budget.require_room(sum(group.total_byte_size for group in groups))

    rows = []
    written: Counter[str] = Counter()
    for parquet in parts:
        split = parquet.split
        (folder / split).mkdir(exist_ok=True)
        for image, subject, cells in _rows(parquet, cards):
            budget.spend(len(image) + len(str(cells)))
            stem = f"{written[split]:06}_{subject[:_MAX_ID]}".removesuffix("_")
            path = Path(split, f"{stem}.{_suffix(image)}")
            (folder / path).write_bytes(image)
            written[split] += 1
            rows.append({"path": path.as_posix(), **cells})
    header = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(folder / TABLE, header, ([row.get(column) for column in header] for row in rows))


@contextmanager
def _explained(parquet: ParquetPart) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(
            f"{parquet.name} is damaged or truncated, or is not parquet. Download it again; "
            "in a git clone, run `git lfs pull`."
        ) from error


def _suffix(image: bytes) -> str:
    found = (suffix for suffix, start in _SIGNATURES.items() if re.match(start, image, re.DOTALL))
    return next(found, "bin")


def _rows(
    parquet: ParquetPart, cards: dict[str, str] | None
) -> Iterator[tuple[bytes, str, dict[str, object]]]:
    """Each image, any subject's ID in the name that its file had, and its other cells."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with (
        _explained(parquet),
        pq.ParquetFile(
            parquet.file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        ) as file,
    ):
        schema = file.schema_arrow
        image_column = _image_column(parquet, schema)
        scalars = [f.name for f in schema if not pa.types.is_nested(f.type) and not _is_bytes(f)]
        label_column = next((c for c in scalars if c.casefold() in ("label", "labels")), "")
        others = {c: "source_path" if c.casefold() == "path" else c for c in scalars}
        others.pop(label_column, None)
        labelled_otherwise = not label_column and any(column_name(c) in LABEL for c in scalars)
        folders = list(reversed(Path(parquet.name).parent.parts))
        names = class_names(label_column, schema.metadata or {}, cards or {}, folders)
        for batch in file.iter_batches(_BATCH_ROWS, columns=[image_column, *scalars]):
            for row in batch.to_pylist():
                image = row[image_column]
                if not (content := image["bytes"] if isinstance(image, dict) else image):
                    raise UserError(
                        f"{parquet.name} has a row with no image bytes. Save the data set with its "
                        "images embedded, or give the folder of images."
                    )
                cells = {new: row[old] for old, new in others.items()}
                if cards is not None and not labelled_otherwise:
                    cells = {"label": _label(parquet, row.get(label_column), names), **cells}
                name = image.get("path") if isinstance(image, dict) else None
                yield content, subject_in(str(name or cells.get("source_path"))), cells


def _is_bytes(field: Any) -> bool:
    return str(field.type) in ("binary", "large_binary", "binary_view")


def _image_column(parquet: ParquetPart, schema: Any) -> str:
    found = [
        field.name
        for field in schema
        if _is_bytes(field)
        or any(part.name == f"{field.name}.bytes" and _is_bytes(part) for part in field.flatten())
    ]
    if "image" in found:
        return "image"
    if len(found) != 1:
        raise UserError(
            f"{parquet.name} needs one column of encoded images, named 'image'. "
            f"It has {name_some(schema.names, 6)}."
        )
    return found[0]


def _label(parquet: ParquetPart, value: object, names: dict[int, str]) -> object:
    if isinstance(value, float):  # pandas stores whole numbers so once one is missing.
        value = None if value != value else int(value) if value.is_integer() else value
    if value is None or value == -1:
        return ""
    if type(value) is not int:
        return value
    if not names:
        raise UserError(
            f"{parquet.name} has numbers for labels, and no class names. Store the labels as text, "
            'or put a dataset_infos.json beside it: {"default": {"features": {"label": '
            '{"names": ["name of 0", "name of 1"]}}}}'
        )
    if value not in names:
        raise UserError(f"{parquet.name} has the label {value}, which its metadata does not name.")
    return names[value]
