"""The CUDA path on a machine with no GPU, and faults planted to show that it is checked."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated_gpu import (
    RecordedGraph,
    SecondDevice,
    use_capturable_optimizers,
    use_recorded_graphs,
)
from training_helpers import COHORT, SMALL, quick, train

from ad_ray.training import loop, step

UNEVEN = replace(COHORT, subject_label=COHORT.subject_label * (np.arange(30) < 20))
NETWORKS = ["cnn32", "light-cnn", "small-cnn", "tinynet", "bio-ad"]


def short(name, *overrides):
    return quick(name, *SMALL, "epochs=2", "batch_size=16", "schedule=cosine", *overrides)


def eager_and_replayed(chosen, folder, monkeypatch):
    use_capturable_optimizers(monkeypatch)
    (eager,) = train(chosen, folder / "eager")
    use_recorded_graphs(monkeypatch)
    (replayed,) = train(chosen, folder / "replayed")
    assert RecordedGraph.replays >= replayed.history.steps / 2
    return eager.weights, replayed.weights


@pytest.mark.parametrize("name", NETWORKS)
def test_replayed_steps_reach_the_weights_of_eager_ones(name, tmp_path, monkeypatch):
    torch.testing.assert_close(*eager_and_replayed(short(name), tmp_path, monkeypatch))


def test_a_host_read_in_a_captured_step_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(step, "augment", lambda images: images / images.max().item())
    with pytest.raises(RuntimeError, match="during a capture"):
        eager_and_replayed(short("cnn32", "augment=true"), tmp_path, monkeypatch)


def test_a_rate_that_the_capture_froze_is_caught(tmp_path, monkeypatch):
    def set_as_a_float(optimizer, rate):
        optimizer.param_groups[0]["lr"] = rate

    monkeypatch.setattr(loop, "set_rate", set_as_a_float)
    eager, replayed = eager_and_replayed(short("cnn32"), tmp_path, monkeypatch)
    assert not any(torch.allclose(eager[name], replayed[name]) for name in eager)


def train_on_a_second_device(chosen, folder, monkeypatch, inputs_fit=True):
    use_capturable_optimizers(monkeypatch)
    monkeypatch.setattr("ad_ray.training.device_dataset._fits_gpu", lambda *_: inputs_fit)
    monkeypatch.setattr(step.Step, "precision", lambda self: torch.autocast("cpu", enabled=False))
    with SecondDevice():
        return train(chosen, folder, cohort=UNEVEN, device="meta")[0]


@pytest.mark.parametrize("inputs_fit", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_every_tensor_is_on_the_right_device(name, inputs_fit, tmp_path, monkeypatch):
    chosen = short(name, "epochs=1", "batch_size=64", "optimizer=rmsprop", "imbalance=smote")
    result = train_on_a_second_device(chosen, tmp_path, monkeypatch, inputs_fit)
    assert result.logits.shape == (len(UNEVEN.held_out(0)), 2)


@pytest.mark.parametrize("name", ["tissue-linear", "best"])
def test_a_linear_model_is_fitted_to_features_on_the_device(name, tmp_path, monkeypatch):
    result = train_on_a_second_device(quick(name), tmp_path, monkeypatch)
    assert result.logits.shape == (len(UNEVEN.held_out(0)), 2)


def test_a_tensor_left_on_the_host_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(step, "augment", lambda images: images * torch.rand(images.shape))
    with pytest.raises(RuntimeError, match="two devices"):
        train_on_a_second_device(short("cnn32", "augment=true"), tmp_path, monkeypatch)
