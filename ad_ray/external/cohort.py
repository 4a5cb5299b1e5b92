"""Another cohort, preprocessed and labelled for one model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.auditing.pixels import cached_pixels
from ad_ray.data.classes import Relation
from ad_ray.data.source import COVARIATES
from ad_ray.data.visit_rows import number_visits
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.preprocessing.cache import Cache


@dataclass(frozen=True)
class ExternalCohort:
    """`table`, `slices`, `subject` and `label` have a row for each of `audit.usable`."""

    audit: Audit
    relation: Relation  # Between the model's classes and the cohort's.
    table: pd.DataFrame
    slices: list[SliceInputs]
    subject: np.ndarray  # Numbered from 0.
    label: np.ndarray  # An index into `relation.classes`.
    visits: np.ndarray | None  # Each row's visit, or None where each subject has one.

    @classmethod
    def load(
        cls,
        cache: Cache,
        audit: Audit,
        predictor: Predictor,
        relation: Relation,
    ) -> "ExternalCohort":
        """Read the usable slices from the cache, which the audit has filled.

        A picture that is upside down is flipped, as `predict` would flip it.
        """
        tensors = {one: cached_pixels(audit.source, cache, one) for one in predictor.preprocessings}
        rows = np.flatnonzero(audit.images["left_out"] == "")
        slices = [{one: tensor[row] for one, tensor in tensors.items()} for row in rows]
        for row in np.flatnonzero(audit.usable["slice"] < 0):
            if predictor.is_upside_down(slices[row]):
                slices[row] = {one: image[::-1].copy() for one, image in slices[row].items()}
        label = audit.usable["label"].map(relation.of_label).to_numpy()
        table = audit.usable[["path", "subject", "slice", *COVARIATES, "visit"]].assign(
            label=np.array(relation.classes)[label]
        )
        subject = pd.factorize(table["subject"], sort=True)[0]
        return cls(audit, relation, table, slices, subject, label, number_visits(audit.usable))

    def rows_by_visit(self) -> list[np.ndarray]:
        """Return the rows that are answered together: each subject's, or each visit's."""
        visit = self.subject if self.visits is None else self.visits
        return list(pd.Series(visit).groupby(visit).indices.values())
