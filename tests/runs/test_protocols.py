"""What every evaluation protocol must do, and what tells them apart."""

import numpy as np
import pytest
from helpers import recipe

from ad_ray.data.source import read_source
from ad_ray.preprocessing.cache import Cache
from ad_ray.progress.console import ConsoleReporter
from ad_ray.recipes.schema import Protocol, Task
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig
from ad_ray.runs.protocols import PROTOCOLS

CNN = recipe("cnn32", "imbalance=none")


@pytest.fixture(scope="module", params=list(Protocol))
def protocol(request, phantoms, tmp_path_factory):
    scope = PROTOCOLS[request.param].audit_scope([CNN], None, True)
    cache = Cache(tmp_path_factory.mktemp("cache"))
    data = AuditedData(read_source(*phantoms), cache, scope, ConsoleReporter())
    return RunConfig(protocol=request.param, folds=3).make_protocol(data, Task.BINARY)


def splits_of(protocol):
    return [protocol.split(CNN, fold) for fold in range(protocol.folds)]


def test_held_out_rows_keep_their_own_logits_and_labels(protocol):
    splits = splits_of(protocol)
    held_out = protocol.held_out({CNN: [np.eye(2)[one.label[one.test]] for one in splits]})
    predicted = held_out.scored.predicted("slice")
    assert len(predicted) == sum(len(one.test) for one in splits)
    assert np.array(protocol.cohort.classes)[predicted].tolist() == held_out.table["label"].tolist()


def test_subjects_are_scored_only_if_none_leaks_and_a_leak_is_warned_of(protocol):
    splits = splits_of(protocol)
    leaks = any(set(one.subject[one.training]) & set(one.subject[one.test]) for one in splits)
    held_out = protocol.held_out({CNN: [np.zeros((len(one.test), 2)) for one in splits]})
    assert ("subject" in held_out.levels) == (held_out.paper is None) == (not leaks)


def test_the_estimate_of_the_training_rows_is_close(protocol):
    rows = np.mean([len(one.training) for one in splits_of(protocol)])
    estimate = protocol.estimate_training_rows(CNN, len(protocol.images(CNN)))
    assert estimate == pytest.approx(rows, rel=0.1)
