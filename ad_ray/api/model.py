"""A trained model, opened in the caller's own process."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ad_ray.api.paths import PathArg, as_list, resolve
from ad_ray.errors import UserError
from ad_ray.process.imports import keeping_environment
from ad_ray.storage import Location

if TYPE_CHECKING:
    from ad_ray.inference.answer import Answer
    from ad_ray.inference.bundle import Bundle
    from ad_ray.inference.predictor import Predictor
    from ad_ray.prediction.scans import ScanFiles


@dataclass(frozen=True)
class Model:
    """A trained model, wholly in memory. `load` opens one."""

    place: Location
    predictor: "Predictor" = field(repr=False)

    @property
    def card(self) -> dict[str, Any]:
        """The model card: what it was trained on, and its scores."""
        return self.predictor.bundle.card

    def __reduce__(self) -> tuple[Any, ...]:
        """A job's process gets the bundle itself, since its folder may have changed."""
        return _open, (self.place, self.predictor.bundle)

    def predict(self, *files: PathArg | Iterable[PathArg], age: float | None = None) -> "Answer":
        """Return one answer for one subject, from a slice, a volume, several files or a folder.

        Args:
            age: In years, at the scan. Without it, that in a DICOM header is used.
        """
        from ad_ray.prediction.answers import answer_for

        return answer_for(self.predictor, _scans(files, True, age, None))

    def predict_each(
        self,
        *files: PathArg | Iterable[PathArg],
        age: float | None = None,
        labels: PathArg | None = None,
        person: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Yield a row for each scan, as `predict --json` prints it. A bad scan's has `error`.

        Args:
            age: The age in years, if the scans are all one subject's.
            labels: A table with each scan's age.
            person: Give a row for each subject and visit in `labels` instead.
        """
        from ad_ray.prediction.answers import predict_rows

        return predict_rows(self.predictor, _scans(files, person, age, labels), person)


@keeping_environment()
def load(model: PathArg) -> Model:
    """Open a bundle, or the run folder that holds one."""
    from ad_ray.inference.bundle import load_bundle

    return _open(place := resolve(model), load_bundle(place))


def _open(place: Location, bundle: "Bundle") -> Model:
    from ad_ray.inference.predictor import Predictor

    return Model(place, Predictor(bundle))


def _scans(
    files: Sequence[PathArg | Iterable[PathArg]],
    one_subject: bool,
    age: float | None,
    labels: PathArg | None,
) -> "list[ScanFiles]":
    from ad_ray.prediction.ages import find_scans_with_ages

    if not (paths := [resolve(place) for given in files for place in as_list(given)]):
        raise UserError("Give at least one file or folder.")
    return find_scans_with_ages(paths, one_subject, age, resolve(labels) if labels else None)
