"""The page that shows how each scan was prepared, with the worst first."""

import base64
import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO

from PIL import Image

from ad_ray.data.labelling import LeftOut
from ad_ray.report.rendering import render

PREVIEWS = "previews"
PREVIEW_FILE = re.compile(r"[0-9a-f]{24}\.\w+")
# The pictures of this many scans are in the page, which then opens anywhere by itself. The others
# are files, which a browser loads only when they are scrolled to.
MOST_EMBEDDED = 200
_SCANS_A_SECTION = 100


@dataclass(frozen=True)
class QualityRow:
    """A row of quality.csv, and the scan's picture. A scan that could not be read has none."""

    path: str
    reason: str  # Why it is refused, or "".
    score: float | None = None
    measures: dict[str, float] = field(default_factory=dict)
    preview: bytes = b""
    prepared: str = ""
    mask: str = ""

    @property
    def status(self) -> str:
        return "refused" if self.reason else "ok"


def quality_headline(rows: Sequence[QualityRow]) -> str:
    """Say in a sentence how many scans passed."""
    refused = sum(bool(row.reason) for row in rows)
    rest = f"; {refused:,} {'was' if refused == 1 else 'were'} refused" * bool(refused)
    return f"Prepared {len(rows) - refused:,} of {len(rows):,} scan{'s' * (len(rows) != 1)}{rest}."


def render_quality(
    rows: Sequence[QualityRow], left_out: Sequence[LeftOut], command: str
) -> tuple[str, dict[str, bytes]]:
    """Return the page, and by name the pictures that it expects in the folder PREVIEWS."""
    cards, files = [], {}
    for rank, row in enumerate(sorted(rows, key=_worst_first), start=1):
        card = {"rank": rank, "row": row, "source": ""}
        if row.preview:
            with Image.open(BytesIO(row.preview)) as picture:
                kind, card["size"] = str(picture.format).lower(), picture.size
            if rank <= MOST_EMBEDDED:
                card["source"] = (
                    f"data:image/{kind};base64,{base64.b64encode(row.preview).decode()}"
                )
            else:
                name = f"{hashlib.sha256(row.preview).hexdigest()[:24]}.{kind}"
                card["source"], files[name] = f"{PREVIEWS}/{name}", row.preview
        cards.append(card)
    reasons = defaultdict(list)
    for one in left_out:
        reasons[one.reason].append(one.name)
    refused = sum(bool(row.reason) for row in rows)
    starts = range(refused, len(cards), _SCANS_A_SECTION)
    page = render(
        "quality.html",
        data={"synthetic": False},
        verdict=quality_headline(rows),
        refused=cards[:refused],
        sections=[cards[start : start + _SCANS_A_SECTION] for start in starts],
        left_out=reasons,
        has_files=bool(files),
        most_embedded=MOST_EMBEDDED,
        command=command,
    )
    return page, files


def _worst_first(row: QualityRow) -> tuple[bool, float, str]:
    score = -math.inf if row.score is None or math.isnan(row.score) else row.score
    return not row.reason, score, row.path
