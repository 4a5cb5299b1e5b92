"""Which trials of an adaptive search are stopped before their last fold."""

from types import SimpleNamespace

import pytest

from ad_ray.distributed.tune import _SuccessiveHalving
from ad_ray.sweeps.search import Trial


@pytest.mark.parametrize(
    ("key", "score", "action"),
    [("new", 0.5, "STOP"), ("new", 0.9, "CONTINUE"), ("baseline", 0.5, "CONTINUE")],
)
def test_an_earlier_runs_trials_set_the_bar_for_all_but_the_baseline(key, score, action):
    earlier = [Trial({}, "baseline"), Trial({}, "a", "ok", [0.8] * 4), Trial({}, "b", "ok", [0.7])]
    scheduler = _SuccessiveHalving(SimpleNamespace(trials=earlier), folds=4)
    trial = SimpleNamespace(trial_id="0001", config={"key": key})
    scheduler.on_trial_add(None, trial)
    assert scheduler.on_trial_result(None, trial, {"folds": 1, "score": score}) == action
