"""A few steps of every recipe and imbalance strategy give the losses that they always have.

After a change that is meant to move them, store the new ones:
PYTHONPATH=tests/support python tests/training/test_reference_losses.py
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import STORED, recipe
from training_helpers import COHORT, SMALL, quick, train

from ad_ray.recipes.loading import builtin_names
from ad_ray.training.imbalance import STRATEGIES

REFERENCE = STORED / "reference-losses.json"
UNEVEN = replace(COHORT, subject_label=COHORT.subject_label * (np.arange(30) % 5 < 3))
# A low rate, so that another CPU's rounding does not grow from step to step.
FEW_STEPS = "epochs=1", "batch_size=32", "learning_rate=1e-4"
CASES = {
    **{name: (name, *FEW_STEPS * (recipe(name).method == "gradient")) for name in builtin_names()},
    **{
        f"imbalance={name}": ("light-cnn", *SMALL, *FEW_STEPS, f"imbalance={name}")
        for name in STRATEGIES
    },
}
CASES["hybrid"] += ("learning_rate=1e-6",)


def losses_of(case, folder):
    (result,) = train(quick(*CASES[case]), folder, cohort=UNEVEN)
    truth = torch.as_tensor(UNEVEN.label[UNEVEN.held_out(0)])
    held_out = torch.nn.functional.cross_entropy(result.logits, truth).item()
    epochs = result.history.epochs
    return [*(e[key] for e in epochs for key in ("training_loss", "validation_loss")), held_out]


@pytest.mark.parametrize("case", CASES)
def test_the_losses_are_the_stored_ones(case, tmp_path):
    expected = json.loads(REFERENCE.read_bytes())[case]
    assert losses_of(case, tmp_path) == pytest.approx(expected, rel=2e-3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        losses = {case: losses_of(case, Path(folder, case)) for case in CASES}
    lines = [f"  {json.dumps(case)}: {np.round(own, 6).tolist()}" for case, own in losses.items()]
    REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
