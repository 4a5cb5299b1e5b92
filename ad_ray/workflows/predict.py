"""`predict`: a model's answers for files on disk."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ad_ray.auditing.preparation import own_device
from ad_ray.errors import UserError, name_some
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.inference.regression import NO_MAPS
from ad_ray.prediction.ages import find_scans_with_ages
from ad_ray.prediction.answers import AnswerRow, describe_input, predict_rows
from ad_ray.prediction.scans import is_picture
from ad_ray.prediction.table import require_replaceable, write_answers
from ad_ray.progress.reporter import Reporter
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
    age: float | None,
    labels: Location | None,
    gpu: bool | None,
    reporter: Reporter,
) -> AnswerStream:
    """Check where the results go, open the model, find the scans, and start answering."""
    for option, place in (("--csv", csv), ("--out", overlays)):
        if place:
            require_lasting(option, place)
            place.exists()  # A missing bucket is named before the work, not after it.
    if csv:
        require_replaceable(csv)
    bundle, scans = load_bundle(model), find_scans_with_ages(files, one_subject, age, labels)
    if overlays and bundle.index.regression:
        raise UserError(f"{NO_MAPS} Leave out --explain.")
    # A GPU takes longer to start than slices take to answer, so it is only for the chain.
    runs_chain = bundle.chain and not all(is_picture(scan.place) for scan in scans)
    predictor = Predictor(bundle, device=own_device(gpu, reporter) if runs_chain or gpu else "cpu")

    def answer() -> Iterator[AnswerRow]:
        rows = []
        for row in predict_rows(predictor, scans, one_subject, overlays):
            rows.append(row)
            yield row
        if csv:
            write_answers(csv, predictor, rows)
        if failed := [f"{describe_input(row)}: {row['error']}" for row in rows if "error" in row]:
            raise UserError("No answer for:\n  " + name_some(failed, 10, separator="\n  "))

    synthetic = " The model was trained on phantoms." * bool(predictor.index.card["synthetic"])
    return AnswerStream(predictor.combiner.notice + synthetic, answer())
