"""A recipe file that is named by a relative path."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from helpers import ROOT

import ad_ray
from ad_ray.distributed.capacity import WorkerResources
from ad_ray.workflows import run


def test_it_is_read_before_a_submitted_job_leaves_its_working_directory(
    phantoms, tmp_path, monkeypatch, no_child
):
    class ReachedTrainingError(Exception):
        pass

    @contextmanager
    def as_in_a_submitted_job(*_):
        monkeypatch.chdir("/")
        yield SimpleNamespace(resources=WorkerResources(1, 1, 0), cluster="")

    def stop(plans, *_):
        raise ReachedTrainingError(plans[0].recipes[0].name)

    monkeypatch.setattr(run, "start_workers", as_in_a_submitted_job)
    monkeypatch.setattr(run, "train_plans", stop)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_bytes((ROOT / "ad_ray/recipes/cnn32.toml").read_bytes())
    with pytest.raises(ReachedTrainingError, match="mine"):
        ad_ray.train(phantoms[0], "mine.toml", tmp_path / "out", labels=phantoms[1])
