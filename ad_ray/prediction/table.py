"""The CSV file of answers that `predict --csv` writes."""

import re
from collections.abc import Sequence

from ad_ray.errors import UserError
from ad_ray.inference.predictor import Predictor
from ad_ray.prediction.answers import AnswerRow, describe_input
from ad_ray.storage import Location, read_within, write_csv

_FIRST_COLUMNS = ("path", "label")
_LAST_COLUMNS = ("error", "notice", "plausible", "calibrated_for", "risk", "threshold")
_OF_A_REGRESSION = ("value", "low", "high")
_WITH_AGES = ("age", "age_from", "adjusted_for_age")
_WITH_SUBJECTS = ("subject", "visit")
_OWN_HEADER = re.compile(
    rb'path,label(,value,low,high|,p_[^,"]*|,"p_([^"]|"")*")+,error,notice(,plausible,calibrated_for)?'
    rb"(,risk,threshold)?(,age,age_from,adjusted_for_age)?(,subject,visit)?\r\n"
)
_MOST_ANSWER_BYTES = 2**30


def require_replaceable(path: Location) -> None:
    """Refuse to overwrite anything but an empty file, or the answers of an earlier `predict`."""
    if not path.exists():
        return
    content = read_within(path, _MOST_ANSWER_BYTES) if path.is_file() else None
    if content is None or (content and not _OWN_HEADER.match(content)):
        raise UserError(
            f"--csv {path} already exists, and is not a table of answers that ad-ray wrote. "
            "Choose another name."
        )


def write_answers(path: Location, predictor: Predictor, rows: Sequence[AnswerRow]) -> None:
    """Write a line for each row, with or without an answer."""
    classes = predictor.index.classes
    has_ages = predictor.bundle.adjusts_for_age or any(row.get("age") for row in rows)
    extras = [*_WITH_AGES * has_ages, *_WITH_SUBJECTS * any("subject" in row for row in rows)]

    def cells(row: AnswerRow) -> list[object]:
        numbers = [row.get("probabilities", {}).get(name) for name in classes]
        if predictor.index.regression:
            numbers = [row.get("value"), *row.get("interval", (None, None))]
        sureness = ["; ".join(row.get("plausible") or []), row.get("calibrated_for")]
        remarks = [row.get("error"), " ".join([predictor.combiner.notice, *row.get("notes", [])])]
        sureness += [(row.get("decision") or {}).get(key) for key in ("probability", "threshold")]
        sureness += map(row.get, extras)
        return [describe_input(row), row.get("label"), *numbers, *remarks, *sureness]

    numeric = _OF_A_REGRESSION if predictor.index.regression else [f"p_{name}" for name in classes]
    write_csv(path, [*_FIRST_COLUMNS, *numeric, *_LAST_COLUMNS, *extras], map(cells, rows))
