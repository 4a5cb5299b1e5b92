"""The numeric column that `--target` names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ad_ray.data.source import Source
from ad_ray.data.visit_rows import number_visits
from ad_ray.errors import UserError


@dataclass(frozen=True, eq=False)
class Target:
    """A column of the label table, and each scan's value in it."""

    name: str
    by_path: Mapping[str, float]

    @property
    def label(self) -> str:
        """The one class of a regression's scans. It reads well after a count of subjects."""
        return f"with a value of {self.name}"

    def values(self, images: pd.DataFrame) -> np.ndarray:
        """Return the value of each row of a table of images."""
        return images["path"].map(self.by_path).to_numpy(float)

    def visits(self, images: pd.DataFrame) -> np.ndarray | None:
        """Number each image's visit, or return None if nobody's value or age changes."""
        return number_visits(images.assign(label=self.values(images)))

    def is_age(self, images: pd.DataFrame) -> bool:
        """Tell whether the values are the ages, under whichever name."""
        ages = images["age"].to_numpy(float)
        known = ~np.isnan(ages)
        return bool(known.any()) and np.allclose(ages[known], self.values(images)[known])

    def require_varied(self, images: pd.DataFrame) -> None:
        """Refuse images that all have the same value."""
        if not np.ptp(values := self.values(images)):
            raise UserError(
                f"Every {self.name} is {values[0]:g}; a regression needs values that differ."
            )


def separate_target(source: Source, name: str) -> tuple[Source, Target]:
    """Take the values out of a source that was read with them as its labels.

    The source that is returned has a single class. It has no augmented copies, since those are
    checked against their originals by class.
    """
    images = source.images
    target = Target(name, dict(zip(images["path"], images["label"].astype(float), strict=True)))
    target.require_varied(images)
    subjects = tuple(
        replace(one, visits=tuple(replace(visit, label=target.label) for visit in one.visits))
        for one in source.subjects
    )
    unused = ["A regression does not use the augmented copies."] * bool(source.augmented)
    return replace(source, subjects=subjects, augmented=(), notes=source.notes + unused), target
