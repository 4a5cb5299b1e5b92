"""Parquet files give back their rows, labels and class names."""

import json
import tempfile
from pathlib import Path

import pytest
from archive_helpers import CLUTTER, write, zipped
from container_helpers import FEATURES, JPEG, PNG, README, labels_of, parquet, unpack_file, words
from helpers import read_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from ad_ray.data.containers.unpack import unpack
from ad_ray.errors import UserError

rows = st.tuples(st.sampled_from([PNG, JPEG]), st.sampled_from([0, 1, -1, None]), words)


@settings(max_examples=20)
@given(st.lists(st.lists(rows, min_size=1, max_size=40), min_size=1, max_size=3))
def test_parquet_gives_back_its_rows_in_order(shards):
    files = {}
    for n, shard in enumerate(shards):
        images, labels, subjects = zip(*shard, strict=True)
        files[f"data/train-{n}.parquet"] = parquet(labels, images, subject=subjects)
    with tempfile.TemporaryDirectory() as folder:
        result = unpack(write(Path(folder, "set"), files | CLUTTER), Path(folder, "cache"))
        found = [((result.root / r["path"]).read_bytes(), r) for r in read_csv(result.table)]
    assert found == [
        (
            image,
            {
                "path": f"train/{n:06}.{'png' if image == PNG else 'jpg'}",
                "label": {0: "Mild", 1: "Non"}.get(label, ""),
                "subject": subject,
            },
        )
        for n, (image, label, subject) in enumerate(row for shard in shards for row in shard)
    ]


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize(
    "card",
    [{"README.md": README}, {"dataset_infos.json": json.dumps({"a--b": FEATURES}).encode()}],
)
def test_class_names_come_from_the_card(tmp_path, card, archived):
    files = {
        "data/train-00000-of-00001.parquet": parquet([1, 0], named=False),
        "data/test-00000-of-00001.parquet": parquet([1.0, float("nan")], named=False),
        "preview.png": PNG,
    }
    files = {f"wrapper/{name}": content for name, content in (files | card).items()}
    data = write(tmp_path / "set", {"d.zip": zipped(files)} if archived else files)
    assert labels_of(unpack(data, tmp_path / "cache")) == {
        "test/000000.png": "Non",
        "test/000001.png": "",
        "train/000000.png": "Non",
        "train/000001.png": "Mild",
    }


def test_text_labels_and_scalar_columns_are_kept(tmp_path):
    content = parquet(["AD"], named=False, age=[71.5], path=["a.png"], boxes=[[1, 2]])
    assert read_csv(unpack_file(tmp_path, "d.parquet", content).table) == [
        {"path": "000000.png", "label": "AD", "age": "71.5", "source_path": "a.png"}
    ]


def test_one_of_several_configurations_must_be_named(tmp_path):
    infos = {"large": {"features": {"label": {"names": ["Other"]}}}, "small": FEATURES}
    files = {f"{name}/val/0.parquet": parquet([0], named=False) for name in infos}
    data = write(tmp_path / "set", files | {"dataset_infos.json": json.dumps(infos).encode()})
    with pytest.raises(UserError, match="several folders: large, small"):
        unpack(data, tmp_path / "cache")
    for name, label in {"small": "Mild", "large": "Other"}.items():
        result = unpack(data / name, tmp_path / "cache")
        assert labels_of(result) == {"validation/000000.png": label}
