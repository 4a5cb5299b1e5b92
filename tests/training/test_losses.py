"""The losses, and how a recipe selects one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import recipe
from training_helpers import COHORT, quick, train, train_with_new_file

from ad_ray.errors import UserError
from ad_ray.training.loss_selection import build_loss
from ad_ray.training.losses import LOSSES
from ad_ray.training.losses.focal import Focal
from ad_ray.training.losses.ordinal import require_order, stage_ranks
from ad_ray.training.recipe_check import check_recipe

NEW_LOSS = """
from ad_ray.training.losses import Loss, register_loss


@register_loss("distance")
class Distance(Loss):
    def __call__(self, logits, labels):
        expected = logits.softmax(1) @ logits.new_ones(logits.shape[1]).cumsum(0) - 1
        return 100 + (expected - labels) ** 2
"""


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("none", -np.log(0.7)),
        ("class-weights", -np.log(0.7) / (3 * 0.25)),
        ("opposite-frequency", -(0.5 * np.log(0.8) + 0.75 * np.log(0.7) + 0.25 * np.log(0.9))),
        ("focal", -(0.3**2) * np.log(0.7)),
        ("logit-adjustment", -np.log(0.175 / (0.1 + 0.175 + 0.025))),
    ],
)
def test_each_loss_is_its_equation(strategy, expected):
    loss = build_loss(recipe("cnn32", f"imbalance={strategy}"), torch.tensor([0, 0, 1, 2]), 3)
    value = loss(torch.tensor([[0.2, 0.7, 0.1]]).log(), torch.tensor([1]))
    assert value.item() == pytest.approx(expected, abs=1e-5)


def test_the_ordinal_loss_follows_the_stages_and_not_the_class_numbers():
    loss = build_loss(recipe("cnn32", "loss=ordinal"), torch.arange(3), 3, ["CN", "AD", "MCI"])
    logits = torch.tensor([[0.2, 0.7, 0.1]] * 3).log()
    expected = -np.log([0.2 * 0.3, 0.8 * 0.7, 0.8 * 0.3])
    np.testing.assert_allclose(loss(logits, torch.arange(3)), expected, rtol=1e-5)


def test_the_ordinal_loss_is_least_at_the_true_probabilities():
    shares, labels = torch.tensor([0.5, 0.1, 0.3, 0.1]), torch.arange(4)
    loss = build_loss(recipe("cnn32", "loss=ordinal"), labels, 4)
    logits = shares.log().requires_grad_()
    (shares @ loss(logits.expand(4, 4), labels)).backward()
    torch.testing.assert_close(logits.grad, torch.zeros(4))


@pytest.mark.parametrize(
    ("classes", "ranks"),
    [
        ("NonDemented VeryMildDemented MildOrModerateDemented", [0, 1, 2]),
        ("VeryMildDemented ModerateDemented", [0, 1]),
        ("NonDemented Demented", [0, 1]),
        ("CN AD EMCI LMCI", [0, 3, 1, 2]),
        ("CN Dementia MCI", [0, 2, 1]),
    ],
)
def test_stages_are_ranked_by_severity(classes, ranks):
    assert stage_ranks(classes.split()) == ranks
    require_order(recipe("cnn32", "loss=ordinal"), classes.split())


@pytest.mark.parametrize("classes", ["CN AD FTD", "0 1 2", "CN MCI LMCI", "CN HC AD"])
def test_the_ordinal_loss_is_refused_without_a_known_order(classes):
    require_order(recipe("cnn32"), classes.split())
    with pytest.raises(UserError, match="needs classes with a known order"):
        require_order(recipe("cnn32", "loss=ordinal"), classes.split())


def test_training_gets_the_order_from_the_names_of_the_classes(tmp_path):
    def first_loss(*classes):
        cohort = replace(COHORT, classes=list(classes), subject_label=np.arange(30) % 3)
        chosen = quick("cnn32", "epochs=1", "loss=ordinal")
        return train(chosen, tmp_path / classes[1], cohort=cohort)[0].history.epochs[0]

    by_cdr = first_loss("NonDemented", "VeryMildDemented", "MildDemented")
    assert by_cdr == first_loss("CN", "MCI", "AD") != first_loss("CN", "AD", "MCI")
    with pytest.raises(UserError, match="known order"):
        first_loss("CN", "FTD", "AD")


def test_sigmoid_outputs_get_binary_cross_entropy():
    logits, labels = torch.tensor([[40.0, -1, 2], [0, 3, -60]]), torch.tensor([1, 2])
    expected = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, torch.eye(3)[labels], reduction="none"
    )
    loss = build_loss(recipe("cnn32", "outputs=sigmoid"), labels, 3)
    torch.testing.assert_close(loss(logits, labels), expected.sum(dim=1))


@pytest.mark.parametrize("sigmoid", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_a_rows_loss_is_finite_and_does_not_depend_on_its_batch(name, sigmoid):
    """The third class has no training rows."""
    loss = LOSSES[name].from_labels(torch.tensor([0, 0, 1]), 3, sigmoid)
    logits, labels = torch.arange(12.0).sin().view(4, 3), torch.tensor([0, 1, 2, 1])
    one_by_one = torch.cat(list(map(loss, logits.split(1), labels.split(1))))
    torch.testing.assert_close(loss(logits, labels), one_by_one)
    assert one_by_one.isfinite().all()


def test_a_named_loss_trains_as_the_strategy_that_uses_it(tmp_path):
    def weights(*overrides):
        chosen = quick("cnn32", "epochs=1", *overrides)
        return train(chosen, tmp_path / str(overrides))[0].weights["0.weight"]

    named = weights("loss=focal")
    assert torch.equal(named, weights("imbalance=focal")) and not torch.equal(named, weights())


@pytest.mark.parametrize("strategy", ["smote", "balanced-sampler", "focal"])
def test_a_loss_goes_with_a_strategy_that_has_none_or_the_same(strategy):
    chosen = recipe("cnn32", "loss=focal", f"imbalance={strategy}")
    check_recipe(chosen)
    assert type(build_loss(chosen, torch.arange(2), 2)) is Focal


@pytest.mark.parametrize(
    ("name", "loss", "cause"),
    [
        ("cnn32", "fokal", "no loss 'fokal'. The losses are class-weights, cross-entropy, focal"),
        ("light-cnn", "focal", "'opposite-frequency' has a loss of its own.* 'focal'. Leave loss"),
        ("light-cnn", "cross-entropy", "has a loss of its own"),
        ("tissue-linear", "focal", "unknown key 'loss'"),
    ],
)
def test_a_loss_that_cannot_be_used_is_refused(name, loss, cause):
    with pytest.raises(UserError, match=cause):
        check_recipe(recipe(name, f"loss={loss}"))


def test_a_loss_that_reduces_its_batch_is_refused(monkeypatch):
    per_row = Focal.__call__
    monkeypatch.setattr(Focal, "__call__", lambda *arguments: per_row(*arguments).mean())
    with pytest.raises(UserError, match="Focal must return one value for each row"):
        check_recipe(recipe("cnn32", "loss=focal"))


def test_only_a_named_loss_is_stored():
    assert "loss" not in recipe("cnn32", "epochs=1").model_dump()
    assert recipe("cnn32", "loss=focal").model_dump()["loss"] == "focal"


def test_a_new_loss_takes_one_new_file(tmp_path):
    result = train_with_new_file("training/losses/distance.py", NEW_LOSS, "loss=distance", tmp_path)
    first, *_, last = (epoch["training_loss"] for epoch in result.history.epochs)
    assert 100 < last < first < 101
