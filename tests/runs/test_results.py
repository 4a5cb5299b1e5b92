"""A finished run as plain values."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import STORED

from ad_ray.runs.outputs.profile import slices_of_a_whole_subject
from ad_ray.runs.outputs.results import RunDescription


@pytest.mark.parametrize("bundle", ["bundle-2", "bundle-3"])
def test_an_earlier_runs_description_is_read_back_key_for_key(bundle):
    card = json.loads((STORED / bundle / "bundle.json").read_bytes())["card"]
    keys = list(card)
    own = keys[keys.index("protocol") : keys.index("baseline")]
    described = RunDescription.from_metrics(card).as_metrics()
    assert list(described.items()) == [(key, card[key]) for key in own]


def test_scoring_and_reporting_need_neither_torch_nor_ray():
    code = "import json, sys, ad_ray.workflows.ensemble; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"ray", "torch"} & set(loaded)


@pytest.mark.parametrize(("numbers", "whole"), [(np.arange(128) % 32, 32), ([-1] * 128, 64)])
def test_one_volume_is_a_whole_subject_though_each_had_two_visits(numbers, whole):
    thumbnails = np.random.default_rng(0).integers(256, size=(128, 64, 64), dtype=np.uint8)
    images = pd.DataFrame({"slice": numbers})
    assert slices_of_a_whole_subject(thumbnails, np.arange(128) // 64, images) == whole
