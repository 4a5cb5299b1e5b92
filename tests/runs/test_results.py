"""A finished run as plain values."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import STORED

from ad_ray.inference.one_subject import typical_count
from ad_ray.runs.outputs.profile import number_sessions
from ad_ray.runs.outputs.results import RunDescription


@pytest.mark.parametrize("bundle", ["bundle-2", "bundle-3"])
def test_an_earlier_runs_description_is_read_back_key_for_key(bundle):
    card = json.loads((STORED / bundle / "bundle.json").read_bytes())["card"]
    keys = list(card)
    own = keys[keys.index("protocol") : keys.index("baseline")]
    described = RunDescription.from_metrics(card).as_metrics()
    assert list(described.items()) == [(key, card[key]) for key in own]


def test_scoring_and_reporting_need_neither_torch_nor_ray():
    modules = "ad_ray.workflows.ensemble, ad_ray.workflows.compare"
    code = f"import json, sys, {modules}; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"ray", "torch"} & set(loaded)


@pytest.mark.parametrize(
    ("path", "visits", "is_volume", "whole"),
    [
        ("{subject}/scan-{visit}.nii", 1, True, 32),
        ("sub-{subject}/ses-{visit}/{row}.png", 2, False, 32),
        ("{subject}/{row}.png", 1, False, 64),
    ],
)
def test_one_of_a_subjects_two_visits_is_a_whole_subject(path, visits, is_volume, whole):
    rows = np.arange(128)
    paths = [path.format(subject=row // 64, visit=row // 32 % 2, row=row) for row in rows]
    images = pd.DataFrame(
        {"path": paths, "subject": rows // 64, "slice": rows % 32 if is_volume else -1}
    ).assign(visit=rows // 32 % visits)
    thumbnails = np.random.default_rng(0).integers(256, size=(128, 64, 64), dtype=np.uint8)
    assert typical_count(thumbnails, number_sessions(images)) == whole
