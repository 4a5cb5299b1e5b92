"""The training loop, without Ray."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import phantom_cohort, recipe, tensor_for
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ad_ray.errors import UserError
from ad_ray.evaluation.pooling import person_probabilities
from ad_ray.models.registry import build_network, to_input
from ad_ray.recipes.loading import builtin_names
from ad_ray.training import loop
from ad_ray.training.checkpoints import FoldFiles
from ad_ray.training.cross_validation import Plan, cross_validate
from ad_ray.training.logistic import LogisticFitter
from ad_ray.training.losses import build_loss
from ad_ray.training.team import Team

IMAGES, COHORT = phantom_cohort(people=30)
SMALL = ("preprocessing.height=40", "preprocessing.width=32")
QUICK = {
    "cnn32": ("epochs=12", "dropout=0.1"),
    "light-cnn": (*SMALL, "epochs=6", "learning_rate=1e-3", "batch_size=8", "monitor=loss"),
    "small-cnn": (*SMALL, "epochs=5", "batch_size=16"),
}


def train(chosen, folder, images=IMAGES, cohort=COHORT, on_progress=lambda *_: None):
    plan = Plan([chosen], cohort, folder)
    tensors = {chosen.name: tensor_for(images, chosen.preprocessing)}
    cross_validate(plan, tensors, torch.device("cpu"), on_progress)
    return [files.load_result() for files in plan.files(chosen)]


@pytest.mark.parametrize("name", builtin_names())
def test_every_recipe_learns_the_phantoms_atrophy(name, tmp_path):
    results = train(recipe(name, *QUICK.get(name, ())), tmp_path)
    aucs = [
        roc_auc_score(COHORT.label[COHORT.held_out(fold)], result.logits.softmax(1)[:, 1])
        for fold, result in enumerate(results)
    ]
    assert np.mean(aucs) > 0.9


@pytest.mark.parametrize("name", ["tissue-linear", "small-cnn", "light-cnn"])
def test_held_out_people_have_no_effect_on_their_folds_model(name, tmp_path):
    chosen = recipe(name, *QUICK.get(name, ()), *["epochs=2"] * (name in QUICK))
    images, labels = IMAGES.copy(), COHORT.person_label.copy()
    images[COHORT.held_out(0)] ^= 0x55
    labels[COHORT.person_fold == 0] = 1
    clean = train(chosen, tmp_path / "clean")
    altered = train(chosen, tmp_path / "altered", images, replace(COHORT, person_label=labels))
    torch.testing.assert_close(altered[0].weights, clean[0].weights, rtol=0, atol=0)
    assert altered[0].history == clean[0].history
    assert not torch.equal(altered[1].logits, clean[1].logits)


@pytest.mark.parametrize("name", QUICK)
def test_a_resumed_run_equals_an_undisturbed_one(name, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    chosen = recipe(name, *QUICK[name], "epochs=3")

    def interrupt(_, fold, share):
        if fold == 1 and share > 0.8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(chosen, tmp_path / "resumed", on_progress=interrupt)
    redone = []
    resumed = train(chosen, tmp_path / "resumed", on_progress=lambda _, *at: redone.append(at))
    assert min(at for at in redone if at[1] > 0) > (1, 2 / 3)
    for got, expected in zip(resumed, train(chosen, tmp_path / "undisturbed"), strict=True):
        torch.testing.assert_close(got.weights, expected.weights, rtol=0, atol=0)
        assert got.history == expected.history


def test_early_stopping_keeps_the_best_validation_epoch(tmp_path):
    noise = replace(COHORT, person_label=np.random.default_rng(1).permutation(COHORT.person_label))
    chosen = recipe("cnn32", "patience=2", "dropout=0")
    result = train(chosen, tmp_path, cohort=noise)[0]
    losses = [epoch["validation_loss"] for epoch in result.history.epochs]
    assert len(losses) == result.history.kept_epoch + 2 == np.argmin(losses) + 3

    network = build_network(chosen, 2)
    network.load_state_dict(result.weights)
    rows = noise.inner_split(0, chosen.validation_share)[1]
    logits = network(to_input(torch.from_numpy(tensor_for(IMAGES[rows], chosen.preprocessing))))
    loss = torch.nn.functional.cross_entropy(logits, torch.as_tensor(noise.label[rows]))
    assert loss.item() == pytest.approx(min(losses), abs=1e-5)


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(UserError, match="diverged"):
        train(recipe("cnn32", "learning_rate=1e30"), tmp_path)


def test_a_damaged_checkpoint_is_named(tmp_path):
    files = FoldFiles(tmp_path, 0)
    files.result.write_bytes(b"half a file")
    with pytest.raises(UserError, match=r"fold-0\.safetensors is damaged"):
        files.load_result()


@pytest.mark.parametrize("name", builtin_names())
@pytest.mark.parametrize(("rows", "workers"), [(1, 2), (5, 2), (7, 3), (2, 4)])
def test_workers_score_every_row_once(name, rows, workers, monkeypatch):
    monkeypatch.setattr(Team, "add_up", lambda self, tensor: tensor)
    chosen = recipe(name, *SMALL)
    network, images = build_network(chosen, 2), tensor_for(IMAGES[:9], chosen.preprocessing)
    arguments = network, torch.from_numpy(images), np.arange(rows) + 1
    parts = [loop.logits_for(*arguments, Team(rank, workers)) for rank in range(workers)]
    torch.testing.assert_close(sum(parts), loop.logits_for(*arguments, Team()))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_linear_head_reproduces_the_regression_on_person_means(classes):
    labels = np.arange(len(COHORT.person_label)) % classes
    cohort = replace(COHORT, classes=list("abc")[:classes], person_label=labels)
    chosen = recipe("tissue-linear", *SMALL)
    images = torch.from_numpy(tensor_for(IMAGES, chosen.preprocessing))
    fitter = LogisticFitter(chosen, images, cohort)
    logits = fitter.fit(0)[0](to_input(images)).detach().numpy()

    people = cohort.training_people(0)
    features = fitter.person_features - fitter.person_features[people].mean(axis=0)
    features /= np.linalg.norm(features[people], axis=1).mean()
    expected = LogisticRegression(C=3).fit(features[people], labels[people]).predict_proba(features)
    np.testing.assert_allclose(
        person_probabilities(logits[None], cohort.person), expected, atol=1e-4
    )


def test_the_opposite_frequency_loss_is_the_papers_equation():
    loss = build_loss(recipe("light-cnn"), torch.tensor([0, 0, 1, 2]), 3)
    value = loss(torch.tensor([[0.2, 0.7, 0.1]]).log(), torch.tensor([1]))
    expected = -(0.5 * np.log(0.8) + 0.75 * np.log(0.7) + 0.25 * np.log(0.9))
    assert value.item() == pytest.approx(expected, abs=1e-5)
