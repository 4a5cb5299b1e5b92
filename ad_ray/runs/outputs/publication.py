"""Write publication/, whose files are drafts that a user may go on to edit."""

import hashlib
import json
from collections.abc import Sequence

from ad_ray.evaluation.shares import USUAL_PREVALENCES, predictive_values
from ad_ray.report.headlines import headline
from ad_ray.report.page import ReportContent
from ad_ray.report.publication.content import Publication, compose_publication
from ad_ray.runs.run_folder import versions
from ad_ray.storage import Location, write_bytes, write_csv, write_json

_FOLDER, _RECORD = "publication", ".ad-ray-checksums.json"
_BEING_WRITTEN = "being written"


def write_publication(
    out: Location, content: ReportContent, prevalence: Sequence[float] = ()
) -> Publication:
    """Compose and save what a paper needs of a classifier. No `prevalence` means the usual ones."""
    metrics, values = content.metrics, []
    if "subject" in metrics:
        values = predictive_values(content.predictions, sorted({*prevalence}) or USUAL_PREVALENCES)
    publication = compose_publication(
        metrics, content.audit, content.recipes, versions(), headline(metrics), values
    )
    return save_publication(out, publication)


def save_publication(out: Location, publication: Publication) -> Publication:
    """Write every file but those that are not as we last wrote them, and name those as `kept`."""
    folder, files = out / _FOLDER, publication.files
    recorded = _read_record(folder / _RECORD)
    kept = [
        name
        for name in files
        if (folder / name).exists()
        and recorded.get(name) not in (_BEING_WRITTEN, _checksum(folder / name))
    ]
    ours = {name: content for name, content in files.items() if name not in kept}
    # So that a file from an interrupted command is not later taken for the user's.
    write_json(folder / _RECORD, recorded | dict.fromkeys(ours, _BEING_WRITTEN))
    for name, content in ours.items():
        if isinstance(content, str):
            write_bytes(folder / name, content.encode())
        else:
            write_csv(folder / name, *content)
    write_json(folder / _RECORD, recorded | {name: _checksum(folder / name) for name in ours})
    return publication._replace(kept=kept)


def _read_record(file: Location) -> dict[str, str]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (TypeError, ValueError):  # Then no file is known to be ours.
        return {}


def _checksum(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
