"""Another cohort, preprocessed and labelled for one model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.auditing.pixels import cached_pixels
from ad_ray.data.classes import Relation
from ad_ray.data.source import COVARIATES
from ad_ray.inference.bundle import Bundle
from ad_ray.inference.predictor import SliceInputs
from ad_ray.preprocessing.cache import Cache
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.recipes.schema import Preprocessing


def preprocessing_for(bundle: Bundle) -> list[Preprocessing]:
    """Return each preprocessing that the bundle's input check and members need, once."""
    of_members = (member.recipe.preprocessing for member in bundle.index.members)
    return list(dict.fromkeys([THUMBNAIL, *of_members]))


@dataclass(frozen=True)
class ExternalCohort:
    """`table`, `slices`, `subject` and `label` have a row for each of `audit.usable`."""

    audit: Audit
    relation: Relation  # Between the model's classes and the cohort's.
    table: pd.DataFrame
    slices: list[SliceInputs]
    subject: np.ndarray  # Numbered from 0.
    label: np.ndarray  # An index into `relation.classes`.

    @classmethod
    def load(
        cls,
        cache: Cache,
        audit: Audit,
        preprocessing: list[Preprocessing],
        relation: Relation,
    ) -> "ExternalCohort":
        """Read the usable slices from the cache, which the audit has filled."""
        tensors = {one: cached_pixels(audit.source, cache, one) for one in preprocessing}
        rows = np.flatnonzero(audit.images["left_out"] == "")
        slices = [{one: tensor[row] for one, tensor in tensors.items()} for row in rows]
        label = audit.usable["label"].map(relation.of_label).to_numpy()
        table = audit.usable[["path", "subject", "slice", *COVARIATES]].assign(
            label=np.array(relation.classes)[label]
        )
        subject = pd.factorize(table["subject"], sort=True)[0]
        return cls(audit, relation, table, slices, subject, label)

    def rows_by_subject(self) -> list[np.ndarray]:
        """Return each subject's rows, in the order of the subjects' numbers."""
        return list(pd.Series(self.subject).groupby(self.subject).indices.values())
