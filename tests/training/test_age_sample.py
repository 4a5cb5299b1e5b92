"""The line in age, and the controls that it is fitted to."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.models.age_line import ageing
from ad_ray.training.age_sample import AgeSample


def sample_of(control_ages, patient_ages):
    age = np.concatenate([control_ages, patient_ages])
    rows = np.arange(len(age))
    return AgeSample(rows, age, rows, rows < len(control_ages))


@given(st.integers(0, 1000), st.floats(-1, 1))
def test_a_line_is_recovered_and_removed_whatever_the_patients_are(seed, slope):
    rng = np.random.default_rng(seed)
    sample = sample_of(rng.uniform(50, 90, 20), rng.uniform(60, 100, 10))
    logits = np.outer(ageing(sample.controls.age), [slope, -slope]) + 3
    line = sample.fit_line(logits)
    assert line.slope == pytest.approx([slope, -slope], abs=1e-9)
    assert np.ptp(line.adjust(logits, sample.controls.age), axis=0).max() < 1e-9
    assert line.from_centre(sample.age).mean() == pytest.approx(0, abs=1e-9)


def test_the_line_is_flat_beyond_its_range_and_ignores_unknown_ages():
    sample = sample_of(np.linspace(61.5, 83, 20), [87.2])
    line = sample.fit_line(sample.controls.age[:, None])
    assert (line.youngest, line.oldest) == (60, 90)
    shifts = line.adjust(np.zeros((5, 1)), [1, 60, 90, 120, np.nan])[:, 0]
    assert shifts[0] == shifts[1] > shifts[4] == 0 > shifts[2] == shifts[3]


def test_a_subject_with_many_rows_counts_once():
    rng = np.random.default_rng(0)
    sample, logits = sample_of(rng.uniform(50, 90, 12), []), rng.normal(size=(12, 2))
    rows = np.array([0] * 50 + [*range(12)])
    once, often = sample.fit_line(logits), sample.only(rows).fit_line(logits[rows])
    assert [*often.slope, often.centre] == pytest.approx([*once.slope, once.centre])


@pytest.mark.parametrize("fold", range(6))
def test_a_fold_of_any_repeat_takes_only_its_training_subjects_with_an_age(fold):
    label = np.arange(30) % 2
    folds = assign_folds(label, 3, 0)
    cohort = Cohort(["NonDemented", "Demented"], np.arange(30).repeat(2), label, folds, 0)
    ages = np.where(cohort.subject < 4, np.nan, 60.0 + cohort.subject)
    held_out = cohort.repeated(fold // 3).held_out(fold % 3)
    sample = AgeSample.of_fold(cohort, ages, fold)
    assert set(sample.rows) == set(range(8, 60)) - set(held_out)
    assert set(sample.controls.rows) == {row for row in sample.rows if cohort.label[row] == 0}


@pytest.mark.parametrize(
    ("controls", "patients", "expected"),
    [
        ((60, 90, 16), (60, 90), True),
        ((50, 70, 24), (70, 90), True),
        ((70, 70, 50), (60, 90), False),
        ((69, 72, 50), (69, 72), False),
        ((20, 32, 30), (70, 90), False),
        ((60, 90, 5), (60, 90), False),
    ],
    ids=["alike", "younger", "one age", "all of nearly one age", "far younger", "few"],
)
def test_when_the_controls_determine_a_line(controls, patients, expected):
    sample = sample_of(np.linspace(*controls), np.linspace(*patients, 30))
    assert sample.determines_a_line == expected
