"""Paths as a caller gives them: text, a `Path` or a URL."""

import os
import re
from pathlib import Path
from typing import Any

from ad_ray.s3 import S3Path
from ad_ray.storage import Location, locate

PathArg = str | Path | S3Path


def as_given(place: PathArg) -> PathArg:
    """Undo pathlib's change of `s3://bucket` to `s3:/bucket`, which looks like a local folder."""
    is_url = isinstance(place, Path) and re.match("(s3|hf):/", str(place))
    return str(place).replace(":/", "://", 1) if is_url else place


def resolve(place: PathArg) -> Location:
    """Return a local or an S3 path, with `~` expanded as a shell would have done."""
    found = locate(as_given(place))
    # pathlib's expanduser raises for a file named like ~draft.png.
    return found if isinstance(found, S3Path) else Path(os.path.expanduser(found))  # noqa: PTH111


def as_list(items: Any) -> list[Any]:
    """Return the items as a list. A lone name or path is one item."""
    return [items] if isinstance(items, PathArg) else list(items)
