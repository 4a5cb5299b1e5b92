"""What only a GPU can show. test_step, test_training, test_predict and test_serve use one too."""

import json

import numpy as np
import pytest
import torch
from helpers import SHORT_SWEEP, ad_ray, read_csv
from training_helpers import held_out_auc, needs_gpu, quick, train

from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.training import loop
from ad_ray.training.imbalance import STRATEGIES
from ad_ray.training.step import GraphedStep

pytestmark = needs_gpu


def test_a_model_that_a_gpu_trained_answers_the_same_on_a_cpu(demo, subject):
    assert "GPU worker" in demo[1]
    on_gpu = Predictor(load_bundle(demo[0]), device="cuda")
    slices = [on_gpu.prepare_scan([file.read_bytes()])[0] for file in subject]
    (answer,) = on_gpu.predict_many([slices])
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    on_cpu = json.loads(
        ad_ray("predict", demo[0], *subject, "--person", "--json", env=hidden).stdout
    )
    assert on_cpu["probabilities"] == pytest.approx(answer.probabilities, abs=1e-4)


@pytest.mark.parametrize("name", ["cnn32", "light-cnn", "small-cnn", "bio-ad", "hybrid"])
def test_a_resumed_fold_goes_on_as_a_graph(name, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "TIME_PER_CHECKPOINT_TIME", 0)
    chosen, shares, steps = quick(name, "patience=0"), [], []

    def recorded(step):
        steps.append(GraphedStep(step))
        return steps[-1]

    def interrupt(_, fold, stage, share):
        if stage == "training" and share > 0.4:
            raise KeyboardInterrupt

    def watch(_, fold, stage, share):
        shares.extend([share] * (stage == "training" and share > 0))

    with pytest.raises(KeyboardInterrupt):
        train(chosen, tmp_path, on_progress=interrupt, device="cuda")
    monkeypatch.setattr(loop, "GraphedStep", recorded)
    results = train(chosen, tmp_path, on_progress=watch, device="cuda")
    assert min(shares) > 0.3 and steps[0].graph is not None
    assert len(results[0].history.epochs) == chosen.epochs and held_out_auc(results) > 0.9


def test_trials_share_a_gpu(phantoms, tmp_path):
    ad_ray("sweep", phantoms[0], "--labels", phantoms[1], *SHORT_SWEEP, "--gpu", "--out", tmp_path)
    rows = read_csv(tmp_path / "trials.csv")
    assert [row["imbalance"] for row in rows] == list(STRATEGIES)
    scores = [float(row["auc"]) for row in rows if row["status"] == "ok"]
    assert len(scores) >= 10 and np.median(scores) > 0.7
    assert not any("CUDA" in row["error"] for row in rows)


def test_a_finished_fold_gives_its_memory_back(tmp_path):
    held = []
    for number in range(4):
        train(quick("light-cnn"), tmp_path / str(number), device="cuda")
        held.append(torch.cuda.memory_allocated())
    assert held[-1] <= held[1]
