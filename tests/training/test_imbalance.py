from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import recipe, tensor_for
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE
from training_helpers import held_out_auc, quick, train

from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.data.phantoms import phantom_head
from ad_ray.errors import UserError
from ad_ray.training import samplers
from ad_ray.training.device_dataset import DeviceDataset
from ad_ray.training.imbalance import STRATEGIES
from ad_ray.training.process_group import ProcessGroup
from ad_ray.training.protocols import subject_split

RESAMPLING = [name for name, each in STRATEGIES.items() if each.resamples]


@pytest.fixture(scope="module")
def uneven():
    """Three healthy subjects to each ill one. One slice each, so neighbours are other subjects."""
    rng = np.random.default_rng(0)
    labels = (np.arange(200) % 4 == 0).astype(int)
    stages = ("NonDemented", "ModerateDemented")
    images = np.concatenate([phantom_head(stages[label], 1, rng) for label in labels])
    folds = assign_folds(labels, 3, 0)
    return images, Cohort(["NonDemented", "Demented"], np.arange(200), labels, folds, 0)


def test_there_are_twelve_or_more():
    assert len(STRATEGIES) >= 12


@pytest.mark.parametrize("name", ["small-cnn", "tinynet", "bio-ad"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_learns_with_every_kind_of_network(strategy, name, uneven, tmp_path):
    """A plain network, one with sigmoid outputs and selected features, and a frozen backbone."""
    results = train(quick(name, f"imbalance={strategy}"), tmp_path, *uneven)
    assert held_out_auc(results, uneven[1]) > 0.85


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_held_out_subject_reaches_a_sampler_feature_selection_or_early_stopping(
    strategy, uneven, tmp_path
):
    """tinynet has all three. Its model is the same to the bit, whoever is held out."""
    chosen = quick("tinynet", f"imbalance={strategy}", "epochs=2")
    images, cohort = uneven[0].copy(), uneven[1]
    images[cohort.held_out(0)] ^= 0x55
    relabelled = replace(cohort, subject_label=cohort.subject_label | (cohort.subject_fold == 0))
    (clean,) = train(chosen, tmp_path / "clean", *uneven)
    (altered,) = train(chosen, tmp_path / "altered", images, relabelled)
    torch.testing.assert_close(altered.weights, clean.weights, rtol=0, atol=0)
    assert altered.history == clean.history and 0 < clean.weights["0.kept"].mean() < 1
    assert not torch.equal(altered.logits, clean.logits)


@settings(max_examples=30)
@given(st.sampled_from(RESAMPLING), st.integers(0, 999))
def test_resampling_evens_the_classes_from_training_subjects_alone(strategy, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(3).repeat([30, 12, 9]))
    subject = rng.permutation(np.arange(len(labels)).repeat(3))
    cohort = Cohort(list("abc"), subject, labels, assign_folds(labels, 3, seed), seed)
    images = rng.integers(0, 256, (len(subject), 4, 4), np.uint8)
    split = subject_split(recipe("cnn32", f"imbalance={strategy}"), cohort, images, 1)

    counts = np.bincount(split.label[split.training])
    assert counts.min() >= counts.max() * (0.7 if strategy == "adasyn" else 1)
    parts = [
        set(split.subjects_in(rows)) for rows in (split.training, split.validation, split.test)
    ]
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert not split.is_synthetic(np.concatenate([split.validation, split.test])).any()
    assert (cohort.label[split.synthetic.parent] == cohort.label[split.synthetic.partner]).all()


@pytest.mark.parametrize(
    ("strategy", "sampler"),
    [("smote", SMOTE), ("borderline-smote", BorderlineSMOTE), ("adasyn", ADASYN)],
)
def test_blends_are_those_of_imbalanced_learn_on_the_pixels(strategy, sampler, uneven):
    images, label = tensor_for(uneven[0], recipe("cnn32").preprocessing), uneven[1].label
    _, synthetic = STRATEGIES[strategy].resample(samplers.Pool(images, label, ["a", "b"], 42))
    dataset = DeviceDataset(images, torch.device("cpu"), ProcessGroup(), None)
    ours = dataset.with_synthetic(synthetic, lambda _: None).flatten(1).numpy()
    theirs, _ = sampler(random_state=42).fit_resample(images.reshape(200, -1) / 1, label)
    assert len(ours) > 250
    np.testing.assert_allclose(ours, theirs, atol=0.501)


@pytest.mark.parametrize(
    ("strategy", "slices", "cause"),
    [
        ("smote", 2, "smote cannot work on this data: Ill has 2 images to draw on, and needs 6"),
        ("adasyn", 12, "none of the 12 Ill images has another class .* the 48 more"),
        ("borderline-smote", 12, "none of the 12 Ill images has at least half"),
    ],
)
def test_a_strategy_that_cannot_work_gives_the_counts(strategy, slices, cause):
    labels = np.array([0] * 12 + [1] * 2)
    subject = np.arange(14).repeat(slices)
    cohort = Cohort(["Well", "Ill"], subject, labels, np.arange(14) % 2, 0)
    noise = np.random.default_rng(0).integers(0, 20, (len(subject), 4, 4))
    images = (noise + 200 * cohort.label[:, None, None]).astype(np.uint8)
    with pytest.raises(UserError, match=cause):
        subject_split(recipe("cnn32", f"imbalance={strategy}"), cohort, images, 0)


def test_the_balanced_sampler_draws_the_classes_equally():
    label = np.arange(3).repeat([5000, 900, 100])
    rng = np.random.default_rng(0)
    drawn = STRATEGIES["balanced-sampler"].draw_epoch(np.arange(6000), label, rng)
    assert np.bincount(label[drawn]) == pytest.approx([2000] * 3, rel=0.06)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategy_counts_the_rows_that_it_would_leave(strategy):
    label = np.arange(3).repeat([90, 40, 30])
    images = np.random.default_rng(0).integers(0, 256, (len(label), 4, 4), np.uint8)
    rows, _ = STRATEGIES[strategy].resample(samplers.Pool(images, label, list("abc"), 0))
    counted = STRATEGIES[strategy].count_rows(np.bincount(label))
    assert counted == pytest.approx(len(rows), rel=0.1 * (strategy == "adasyn"))
