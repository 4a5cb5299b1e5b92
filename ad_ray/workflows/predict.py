"""`predict`: a model's answers for files on disk."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ad_ray.errors import UserError, name_some
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.prediction.answers import AnswerRow, predict_each, predict_subject
from ad_ray.prediction.scans import find_scans
from ad_ray.prediction.table import require_replaceable, write_answers
from ad_ray.storage import Location, require_lasting


class AnswerStream(NamedTuple):
    """The rows are computed as they are read.

    After the last one the CSV file is written, and then any scans without an answer raise.
    """

    notice: str  # What to tell a reader before any answer.
    rows: Iterator[AnswerRow]


def run_prediction(
    model: Location,
    files: Sequence[Location],
    one_subject: bool,
    csv: Location | None,
    overlays: Location | None,
) -> AnswerStream:
    """Check where the results go, open the model, find the scans, and start answering."""
    for option, place in (("--csv", csv), ("--out", overlays)):
        if place:
            require_lasting(option, place)
            place.exists()  # A missing bucket is named before the work, not after it.
    if csv:
        require_replaceable(csv)
    predictor, scans = Predictor(load_bundle(model)), find_scans(files, one_subject)

    def answer() -> Iterator[AnswerRow]:
        rows, job = [], (predictor, scans, overlays)
        for row in [predict_subject(*job)] if one_subject else predict_each(*job):
            rows.append(row)
            yield row
        if csv:
            write_answers(csv, predictor, rows)
        if failed := [f"{row['file']}: {row['error']}" for row in rows if "error" in row]:
            raise UserError("No answer for:\n  " + name_some(failed, 10, separator="\n  "))

    synthetic = " The model was trained on phantoms." * bool(predictor.index.card["synthetic"])
    return AnswerStream(predictor.combiner.notice + synthetic, answer())
