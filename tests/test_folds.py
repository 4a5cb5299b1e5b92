import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ad_ray.data.folds import Cohort, assign_folds, require_enough_people
from ad_ray.errors import UserError


@given(
    counts=st.lists(st.integers(1, 15), min_size=2, max_size=4),
    folds=st.integers(2, 6),
    share=st.floats(0.01, 0.5),
    seed=st.integers(0, 99),
)
def test_people_never_cross_a_split(counts, folds, share, seed):
    rng = np.random.default_rng(seed)
    classes = [str(index) for index in range(len(counts))]
    labels = rng.permutation(np.arange(len(counts)).repeat(counts))
    try:
        require_enough_people(classes, labels, folds)
    except UserError:
        assume(False)
    person = rng.permutation(np.arange(len(labels)).repeat(rng.integers(1, 5, len(labels))))
    cohort = Cohort(classes, person, labels, assign_folds(labels, folds, seed), seed)

    scored = np.concatenate([cohort.held_out(fold) for fold in range(folds)])
    assert sorted(scored) == list(range(len(person)))
    for fold in range(folds):
        parts = (*cohort.inner_split(fold, share), cohort.held_out(fold))
        assert all(len(part) for part in parts)
        assert sum(len(set(person[part])) for part in parts) == len(labels)
        assert set(cohort.label[parts[0]]) == set(labels[cohort.training_people(fold)])
        assert len(set(cohort.label[parts[0]])) >= 2
    for label in range(len(counts)):
        assert np.ptp(np.bincount(cohort.person_fold[labels == label], minlength=folds)) <= 1


def test_the_seed_decides_the_folds():
    labels = np.arange(40) % 2
    assert (assign_folds(labels, 5, 1) == assign_folds(labels, 5, 1)).all()
    assert (assign_folds(labels, 5, 1) != assign_folds(labels, 5, 2)).any()


def test_too_few_people_are_counted_in_the_error():
    with pytest.raises(UserError, match="9 CN, 1 AD"):
        require_enough_people(["CN", "AD"], np.array([0] * 9 + [1]), 5)
