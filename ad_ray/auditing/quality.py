"""Write quality.csv and its page, for `prepare` and for every command that prepares scans."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ad_ray.data.folders import walk
from ad_ray.data.labelling import LeftOut
from ad_ray.report.quality import PREVIEW_FILE, PREVIEWS, QualityRow, render_quality
from ad_ray.storage import Location, for_each, write_bytes, write_csv

if TYPE_CHECKING:
    from ad_ray.preprocessing.t1.prepared import PreparedScan

QUALITY_TABLE = "quality.csv"
_DECIMALS = 4


def quality_row(path: str, prepared: "PreparedScan | str") -> QualityRow:
    """Keep what the table and the page need of a scan, or the reason why it was not prepared."""
    if isinstance(prepared, str):
        return QualityRow(path, prepared)
    from ad_ray.preprocessing.t1.preview import preview

    measures = {name: round(float(value), _DECIMALS) for name, value in prepared.measures.items()}
    score = round(float(prepared.score), _DECIMALS)
    return QualityRow(path, prepared.refusal, score, measures, preview(prepared))


def write_quality(
    folder: Location,
    rows: Iterable[QualityRow],
    page_name: str,
    command: str,
    left_out: Sequence[LeftOut] = (),
) -> None:
    """Write quality.csv, in the order of the paths, and then the page, with the worst scan first.

    The pictures that the page has no room for go into previews/.
    """
    rows = sorted(rows, key=lambda row: row.path)
    measures = list(dict.fromkeys(name for row in rows for name in row.measures))
    cells = (
        [
            *(row.path, row.status, row.reason, row.score),
            *(*map(row.measures.get, measures), row.prepared, row.mask),
        ]
        for row in rows
    )
    header = "path", "status", "reason", "score", *measures, "prepared", "mask"
    write_csv(folder / QUALITY_TABLE, header, cells)
    page, pictures = render_quality(rows, left_out, command)
    _replace_previews(folder / PREVIEWS, pictures)
    write_bytes(folder / page_name, page.encode())


def _replace_previews(folder: Location, pictures: dict[str, bytes]) -> None:
    earlier = set(filter(PREVIEW_FILE.fullmatch, walk(folder))) if folder.is_dir() else set()
    new = [folder / name for name in pictures if name not in earlier]
    for_each(new, lambda file: write_bytes(file, pictures[file.name]))
    gone = [folder / name for name in earlier if name not in pictures]
    for_each(gone, lambda file: file.unlink(missing_ok=True))
