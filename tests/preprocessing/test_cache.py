import shutil

import numpy as np
import pytest

from ad_ray.data.formats.picture import decode
from ad_ray.data.source import read_source
from ad_ray.preprocessing.cache import Cache, make_shards, preprocess_shard
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.schema import Preprocessing

SETTINGS = Preprocessing(height=24, width=20, steps=("denoise",))


@pytest.fixture
def filled(phantoms, tmp_path):
    folder = shutil.copytree(phantoms[0], tmp_path / "data")
    cache = Cache(tmp_path / "cache")
    for shard in make_shards(read_source(folder, None)):
        cache.put(shard, SETTINGS, preprocess_shard(shard, [SETTINGS]).pixels[0])
    return folder, cache


def missing(folder, cache, settings=SETTINGS):
    return sum(not cache.has(s, settings) for s in make_shards(read_source(folder, None)))


def test_renamed_and_copied_files_hit_the_cache_and_get_their_own_pixels(filled):
    folder, cache = filled
    first, second, *_ = folder.rglob("*.jpg")
    first.rename(first.with_name("renamed.jpg"))
    shutil.copy(second, second.with_name("copy.jpg"))
    source = read_source(folder, None)
    tensor = cache.tensor(make_shards(source), SETTINGS, source.images["digest"])
    for row, path in zip(tensor, source.images["path"], strict=True):
        np.testing.assert_array_equal(
            row, preprocess(decode((folder / path).read_bytes()), SETTINGS)
        )


def test_other_content_or_settings_miss(filled):
    folder, cache = filled
    assert missing(folder, cache) == 0
    assert missing(folder, cache, Preprocessing(height=24, width=20)) > 0
    file = next(folder.rglob("*.jpg"))
    file.write_bytes(file.read_bytes() + b"\0")
    assert missing(folder, cache) > 0


def test_a_damaged_entry_counts_as_missing(filled):
    folder, cache = filled
    entry = next(cache.folder.iterdir())
    entry.write_bytes(entry.read_bytes()[:-1] + b"\x7f")
    assert missing(folder, cache) == 1
