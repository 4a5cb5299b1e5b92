"""How far a split's test subjects are also in its training set."""

from typing import Any

import numpy as np

from ad_ray.data.split import Split
from ad_ray.training.protocols import UNTRACED


def count_overlap(split: Split) -> dict[str, Any]:
    """Count the test subjects who are also in training, as `overlap` in metrics.json.

    An untraced augmented set was made from all its originals, so it is taken to hold everyone.
    """
    tested, trained = split.subjects_in(split.test), split.subjects_in(split.training)
    traced = UNTRACED not in trained
    shared = np.intersect1d(tested, trained) if traced else tested
    return {
        "test_people": len(tested),
        "also_in_training": len(shared),
        "traced": traced,
        "synthetic_test_rows": int(split.is_synthetic(split.test).sum()),
    }


def leak_warning(overlap: dict[str, Any]) -> str:
    """Say in a sentence what `count_overlap` found."""
    how = "" if overlap["traced"] else ", if the augmented set was made from them all"
    return (
        f"The paper's protocol does not measure unseen people: {overlap['also_in_training']:,} of "
        f"the {overlap['test_people']:,} test people were also in training{how}."
    )
