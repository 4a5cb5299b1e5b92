"""Small packed data sets, and what unpacking them gave."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from archive_helpers import write
from helpers import encode, read_csv
from hypothesis import strategies as st

from ad_ray.data.containers.unpack import unpack
from ad_ray.errors import UserError
from ad_ray.s3 import S3Path

PNG, JPEG = (encode(np.eye(8, dtype=np.uint8), kind) for kind in ("PNG", "JPEG"))
FILES = {"set/Très léger/a b.png": PNG, "set/None/1.jpg": JPEG}
FEATURES = {"features": {"label": {"names": ["Mild", "Non"], "_type": "ClassLabel"}}}
README = b"""---
dataset_info:
  features:
  - name: image
    dtype: image
  - name: label
    dtype:
      class_label:
        names:
          '0': Mild
          '1': Non
---
"""


def parquet(labels, images=None, named=True, **columns):
    images = [{"bytes": image, "path": None} for image in images or [PNG] * len(labels)]
    metadata = {"huggingface": json.dumps({"info": FEATURES})} if named else None
    table = pa.table({"image": images, "label": labels, **columns}, metadata=metadata)
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def contents(root):
    if isinstance(root, S3Path):
        names = root.walk()
    else:
        names = (p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file())
    return {name: (root / name).read_bytes() for name in names if not name.startswith(".")}


def unpack_file(folder, name, content):
    return unpack(write(folder, {name: content}) / name, folder / "cache")


def labels_of(result):
    return {row["path"]: row["label"] for row in read_csv(result.table)}


def assert_refused(folder, name, content, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        unpack_file(folder, name, content)
    assert name in str(refusal.value)
    assert {path.name for path in folder.rglob("*")} == {name, "cache", "unpacked"}


words = st.text("ab éüñ脑_", min_size=1, max_size=5)
