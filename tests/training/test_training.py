"""The training loop, without Ray."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import recipe, tensor_for
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from training_helpers import COHORT, IMAGES, SMALL, held_out_auc, needs_gpu, quick, train

from ad_ray.errors import UserError
from ad_ray.evaluation.averaging import subject_probabilities
from ad_ray.inference.torch_member import restore_network
from ad_ray.models.inputs import to_input
from ad_ray.models.registry import build_network
from ad_ray.recipes.loading import builtin_names
from ad_ray.training import loop
from ad_ray.training.block_loader import BlockLoader
from ad_ray.training.checkpoints import FoldFiles, History
from ad_ray.training.optimizers import rate_at
from ad_ray.training.process_group import ProcessGroup


# Those that fine-tune are slow, and learn in test_grad_cam.py.
@pytest.mark.parametrize("name", sorted({*builtin_names()} - {"hybrid", "transfer"}))
def test_every_recipe_learns_the_phantoms_atrophy(name, tmp_path):
    assert held_out_auc(train(quick(name), tmp_path)) > 0.9


@pytest.mark.parametrize("name", ["tissue-linear", "best", "small-cnn", "light-cnn", "bio-ad"])
def test_held_out_subjects_have_no_effect_on_their_folds_model(name, tmp_path):
    chosen = quick(name, *["epochs=2"] * (recipe(name).method == "gradient"))
    images, labels = IMAGES.copy(), COHORT.subject_label.copy()
    images[COHORT.held_out(0)] ^= 0x55
    labels[COHORT.subject_fold == 0] = 1
    clean = train(chosen, tmp_path / "clean", folds=(0, 1))
    relabelled = replace(COHORT, subject_label=labels)
    altered = train(chosen, tmp_path / "altered", images, relabelled, folds=(0, 1))
    torch.testing.assert_close(altered[0].weights, clean[0].weights, rtol=0, atol=0)
    assert altered[0].history == clean[0].history
    assert not torch.equal(altered[1].logits, clean[1].logits)


@pytest.mark.parametrize("name", ["cnn32", "light-cnn", "small-cnn", "tinynet", "bio-ad"])
def test_a_resumed_run_equals_an_undisturbed_one(name, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "TIME_PER_CHECKPOINT_TIME", 0)
    chosen, redone = quick(name, "epochs=3"), []
    uneven = replace(COHORT, subject_label=COHORT.subject_label * (np.arange(30) < 20))

    def run(folder, watch=lambda fold, share: None):
        def on_progress(_, fold, stage, share):
            return stage == "training" and watch(fold, share)

        return train(chosen, tmp_path / folder, IMAGES, uneven, (0, 1), on_progress)

    def interrupt(fold, share):
        if fold == 1 and share > 0.8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("resumed", interrupt)
    resumed = run("resumed", lambda *at: redone.append(at))
    assert min(at for at in redone if at[1] > 0) > (1, 2 / 3)
    for got, expected in zip(resumed, run("undisturbed"), strict=True):
        torch.testing.assert_close(got.weights, expected.weights, rtol=0, atol=0)
        assert got.history == expected.history


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", ["small-cnn", "bio-ad"])
def test_data_that_does_not_fit_trains_as_data_that_does(name, device, tmp_path, monkeypatch):
    chosen = quick(name, *SMALL, "epochs=2", "imbalance=smote")
    uneven = replace(COHORT, subject_label=COHORT.subject_label * (np.arange(30) < 20))
    (whole,) = train(chosen, tmp_path / "whole", cohort=uneven, device=device)
    monkeypatch.setattr("ad_ray.training.device_dataset._SHARE_OF_FREE_GPU", 0)
    monkeypatch.setattr("ad_ray.data.arrays.MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("ad_ray.training.block_loader.BYTES_PER_BLOCK", 0)
    (streamed,) = train(chosen, tmp_path / "streamed", cohort=uneven, device=device)
    tolerance = 0.05 if device == "cuda" else 0  # cuDNN's sums have no fixed order.
    torch.testing.assert_close(streamed.logits, whole.logits, rtol=0, atol=tolerance)


@given(rows=st.integers(1, 60), batch=st.integers(1, 9), block=st.integers(0, 500))
def test_blocks_give_the_epochs_own_batches(rows, batch, block):
    inputs, order = torch.arange(rows)[:, None], np.random.default_rng(0).choice(rows, 2 * rows)
    with patch("ad_ray.training.block_loader.BYTES_PER_BLOCK", block):
        loader = BlockLoader(inputs, -inputs[:, 0], batch)
    for fed, wanted in zip(loader.batches(order), torch.tensor(order).split(batch), strict=True):
        assert loader.inputs[fed, 0].tolist() == (-loader.labels[fed]).tolist() == wanted.tolist()


def test_early_stopping_keeps_the_best_validation_epoch(tmp_path):
    noise = replace(
        COHORT, subject_label=np.random.default_rng(1).permutation(COHORT.subject_label)
    )
    chosen = recipe("cnn32", "patience=2", "dropout=0", "map_dropout=0")
    result = train(chosen, tmp_path, cohort=noise)[0]
    losses = [epoch["validation_loss"] for epoch in result.history.epochs]
    assert len(losses) == result.history.kept_epoch + 2 == np.argmin(losses) + 3

    network = restore_network(chosen, 2, result.weights)
    rows = noise.inner_split(0, chosen.validation_share)[1]
    logits = network(to_input(torch.from_numpy(tensor_for(IMAGES[rows], chosen.preprocessing))))
    loss = torch.nn.functional.cross_entropy(logits, torch.as_tensor(noise.label[rows]))
    assert loss.item() == pytest.approx(min(losses), abs=1e-5)


def test_the_rate_halves_after_each_plateau():
    chosen, history, rates = recipe("light-cnn", "step_decay=0"), History(), []
    for accuracy in (0.5, 0.4, 0.6, 0.6, 0.5, 0.7, 0.1, 0.1):
        loop._record(chosen, history, {"validation_accuracy": accuracy})
        rates.append(rate_at(chosen, 0, 1, history.plateaus) / chosen.learning_rate)
    assert rates == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25]


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(UserError, match="diverged"):
        train(recipe("cnn32", "learning_rate=1e30"), tmp_path)


def test_a_damaged_checkpoint_is_named(tmp_path):
    files = FoldFiles(tmp_path, 0)
    files.result.write_bytes(b"half a file")
    with pytest.raises(UserError, match=r"fold-0\.safetensors is damaged"):
        files.load_result()


@pytest.mark.parametrize("name", ["small-cnn", "tissue-linear"])
@pytest.mark.parametrize(("rows", "workers"), [(1, 2), (5, 2), (7, 3), (2, 4)])
def test_workers_score_every_row_once(name, rows, workers, monkeypatch):
    monkeypatch.setattr(ProcessGroup, "all_reduce", lambda self, tensor: tensor)
    chosen = recipe(name, *SMALL)
    network, images = build_network(chosen, 2), tensor_for(IMAGES[:9], chosen.preprocessing)
    arguments = network, torch.from_numpy(images), np.arange(rows) + 1
    parts = [
        loop.predict_logits(*arguments, ProcessGroup(rank, workers)) for rank in range(workers)
    ]
    torch.testing.assert_close(sum(parts), loop.predict_logits(*arguments, ProcessGroup()))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_linear_head_reproduces_the_regression_on_subject_means(classes, tmp_path):
    labels = np.arange(len(COHORT.subject_label)) % classes
    cohort = replace(COHORT, classes=list("abc")[:classes], subject_label=labels)
    chosen = recipe("tissue-linear", *SMALL, "altered_copies=false")
    images = torch.from_numpy(tensor_for(IMAGES, chosen.preprocessing))
    network = restore_network(chosen, classes, train(chosen, tmp_path, cohort=cohort)[0].weights)
    logits = network(to_input(images)).detach().numpy()

    subjects = cohort.training_subjects(0)
    features = network.features(to_input(images)).view(len(labels), 4, -1).mean(1).double().numpy()
    features -= features[subjects].mean(axis=0)
    features /= np.linalg.norm(features[subjects], axis=1).mean()
    model = LogisticRegression(C=3, tol=1e-8).fit(features[subjects], labels[subjects])
    expected = model.predict_proba(features)
    np.testing.assert_allclose(
        subject_probabilities(logits[None], cohort.subject), expected, atol=1e-4
    )


# After a few epochs, a head is still mostly its random start.
@pytest.mark.parametrize("arguments", [["tissue-linear"], ["transfer", "frozen=true", "epochs=40"]])
def test_altered_copies_steady_fixed_features_against_gamma(arguments, tmp_path):
    def shift(altered):
        chosen = quick(*arguments, f"altered_copies={altered}", "preprocessing.steps=[]")
        network = restore_network(chosen, 2, train(chosen, tmp_path / altered)[0].weights)
        images = to_input(torch.from_numpy(tensor_for(IMAGES, chosen.preprocessing)))
        with torch.no_grad():
            usual, harsher = (network(images**gamma).diff() for gamma in (1, 1.4))
        return (harsher - usual).mean().abs() / usual.std()

    assert shift("true") < 0.8 * shift("false")


def test_only_our_own_recipes_train_on_altered_copies():
    for one in map(recipe, builtin_names()):
        assert one.altered_copies != bool(one.citation)
